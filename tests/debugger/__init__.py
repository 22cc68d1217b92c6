"""Tests of debugger/."""
