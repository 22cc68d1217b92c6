"""Limits on what one run or span may hold. docs/limits.md says what happens past each."""

# Spans and log events. A run's outline is held whole while it is judged, added up or shown.
MAX_RUN_STEPS = 100_000
TOO_LONG = "run_too_long"  # the type of the finding that a run past it gets
