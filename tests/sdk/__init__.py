"""Tests of the Python and Node SDKs."""
