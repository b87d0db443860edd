"""Arrays, and the textures and surfaces that kernels read them through."""
