"""Which bits are undefined, and which registers a `wgmma` still owns."""
