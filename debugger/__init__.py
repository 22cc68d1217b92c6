"""Debugging tools for stored runs: diff, blame, explain, replay, regression cases, CI gates and model judges."""
