"""cuBLAS, as programs use it for a reference. NumPy computes it in double precision, so these are not cuBLAS's bits."""
