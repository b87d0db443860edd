"""Tensor memory: its `cells`, their `allocation`, and the `stores` that are on their way to them."""
