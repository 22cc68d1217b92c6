"""Tests of the built-in detectors."""
