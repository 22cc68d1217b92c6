"""What every interface shows: units, labels, run trees, comparisons and SARIF."""
