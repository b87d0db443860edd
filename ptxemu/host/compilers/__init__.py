"""NVIDIA's compilers inside a program. The real ones do the work, but where they would make a cubin, it is PTX."""
