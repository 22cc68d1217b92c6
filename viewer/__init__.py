"""The interfaces for browsing a store: `tui` in the terminal and `web` in a browser. Shared wording is in `report`."""
