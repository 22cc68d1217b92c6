"""Writes spans and findings, and keeps each run's summary up to date."""
