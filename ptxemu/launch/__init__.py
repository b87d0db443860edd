"""The library: modules, kernels, their arguments, and launches."""
