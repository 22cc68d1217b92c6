"""Functions of a stored run that explain it."""
