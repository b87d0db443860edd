"""For people who write Tensor Core code by hand: the tables of `isa/tensor/`, as conversions and as charts."""
