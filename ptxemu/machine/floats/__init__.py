"""Floating-point formats, rounding and arithmetic, with the hardware's NaNs. It knows no instructions."""
