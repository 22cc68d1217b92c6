"""Finds instructions aimed at a model in text that should only be data, and what they ask for."""
