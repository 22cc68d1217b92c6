"""Extensions: components that see no data."""
