"""The main screen, and what keeps its panes in step."""
