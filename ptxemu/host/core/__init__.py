"""The driver: what a process has on its GPU, and when its work runs. Both of CUDA's APIs are faces of it."""
