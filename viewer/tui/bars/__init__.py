"""The header, footer, banner and prompt around a screen's panes."""
