"""Compares a kernel's result with what was expected, and says where and how it differs."""

from ptxemu.harness.comparison.closeness import Tolerance
from ptxemu.harness.comparison.report import describe_mismatch

__all__ = ["Tolerance", "describe_mismatch"]
