"""Compiles hot regions of a warp program to single functions, from the same definitions as the handlers.

A region runs one path, whose lanes it cannot change. Whatever is out of the ordinary (lanes that part, a wait, a guess
that turns out wrong) makes it write its registers back and hand that instruction to its plain handler. So fused code
takes the same turns, and gives the same bits and faults, as unfused code.
"""
