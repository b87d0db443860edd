"""From statements to warp programs: names, types, memory layout, matching against the ISA, and reconvergence."""
