"""The terminal interface. docs/tui.md describes it; `actions` lists all that it does."""
