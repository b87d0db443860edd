"""The report: a profile, its bank conflicts and the divergence of one block, as a single HTML page."""
