"""Runs the user's own program with its traces sent here, for `exec`, `replay` and `check`."""
