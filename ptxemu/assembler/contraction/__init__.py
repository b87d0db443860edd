"""Contraction: unless it is given `--fmad=false`, ptxas turns a product and a sum into an fma, which rounds once.

NVIDIA does not publish the rule. This one was found by experiment; docs/verification.md says how well it holds.
"""
