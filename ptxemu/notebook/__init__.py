"""`%load_ext ptxemu`: cells of PTX and CUDA C++ for IPython and Jupyter."""
