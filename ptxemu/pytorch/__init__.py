"""A GPU for PyTorch's CPU build. Tensors stay in the host's memory, and those of the GPU carry a mark."""
