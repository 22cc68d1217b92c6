"""Tests of receivers/."""
