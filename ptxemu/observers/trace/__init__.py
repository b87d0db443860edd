"""The trace: a record of each warp instruction, as text or as JSON Lines. docs/tracing.md specifies both."""
