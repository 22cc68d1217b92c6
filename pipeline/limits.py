"""Limits on what one run, span or record may hold. docs/limits.md says what happens past each."""

# Spans and log events. A run's outline is held whole while it is judged, added up or shown.
MAX_RUN_STEPS = 100_000
TOO_LONG = "run_too_long"  # the type of the finding that a run past it gets

# Of one span or log record, with its events, its links and their attributes.
MAX_ATTRIBUTES = 100_000
TOO_MANY_ATTRIBUTES = f"over the limit of {MAX_ATTRIBUTES:,} attributes, events and links each"

# Levels of JSON arrays and objects. Code that walks a value by recursion must manage this many.
MAX_NESTING = 200
