"""Tests of the repository itself: its docs, packaging, import rules and test tools."""
