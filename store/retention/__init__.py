"""Deletes runs: by age or size, or on request."""
