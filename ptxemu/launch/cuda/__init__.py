"""CUDA C++ in: a `.cu` file becomes PTX through NVRTC, or else through nvcc. It needs the `cuda` extra."""
