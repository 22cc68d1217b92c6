"""Tests that cross several layers, most of them through the real command."""
