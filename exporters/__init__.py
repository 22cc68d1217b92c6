"""Components that take data out."""
