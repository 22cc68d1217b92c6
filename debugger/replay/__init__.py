"""Replay: serves a recorded run's model replies and tool results while its program runs again."""
