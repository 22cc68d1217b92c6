"""The main screen, and the controllers that keep its panes in sync."""
