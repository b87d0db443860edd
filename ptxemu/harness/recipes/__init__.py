"""Launches written in words, as on the command line and in a file's `// ptxemu:` comments."""
