"""The content of the detail pane, built as lists of collapsible entries."""
