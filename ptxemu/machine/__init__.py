"""The GPU around the instructions: warps, divergence, scheduling, memory, barriers and asynchronous queues."""
