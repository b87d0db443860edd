"""A functional emulator of NVIDIA PTX."""
