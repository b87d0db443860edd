"""The shared libraries that a program loads in place of NVIDIA's. They are written here, with no compiler."""
