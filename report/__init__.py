"""Wording and documents shared by all interfaces: units, labels, run trees, comparisons, JSON and SARIF."""
