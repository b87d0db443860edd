"""The debugger. Launches are deterministic, so it goes backwards by running the launch again."""
