"""Stands in for a recorded run's model and tools while its program runs again. docs/replay.md has the rules."""
