"""What the DWARF from `-G` says of a kernel: its types, its scopes, and where each variable is at each instruction."""
