"""The process's own log and metrics."""
