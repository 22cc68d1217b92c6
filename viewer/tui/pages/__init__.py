"""What the detail pane shows, as entries that fold."""
