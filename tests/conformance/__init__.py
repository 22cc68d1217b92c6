"""Runs the newest frameworks against a mock provider, and checks what capybara reads from their traces."""
