"""Child processes: starting and ending one, calling an object that lives in one, and detecting a hang."""
