"""The trace: a record of each warp instruction, as text or as JSON Lines. docs/reference/formats.md specifies both."""
