"""Trace, profile and sanitizer. They watch a launch and never change its result."""
