"""CUDA C++ in: a `.cu` file becomes PTX through NVRTC. It needs the `cuda` extra."""
