"""Graphs: building them node by node or by capture, and launching them."""
