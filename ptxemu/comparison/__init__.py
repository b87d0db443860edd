"""Compares a kernel's result with what was expected, and says where and how it differs."""

from ptxemu.comparison.closeness import Tolerance
from ptxemu.comparison.report import describe_mismatch

__all__ = ["Tolerance", "describe_mismatch"]
