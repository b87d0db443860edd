"""The texture unit: from coordinates to the texels around them, and from those to one blended value.

docs/reference/arithmetic.md states its arithmetic. Formats and modes are run-time data, so each routine compiles once.
"""
