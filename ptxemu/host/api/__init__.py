"""The functions of libcudart and libcuda. Every module here is imported, so there is no list to extend."""
