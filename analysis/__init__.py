"""Pure functions over messages and runs: signals, secret patterns, counting once, the detectors."""
