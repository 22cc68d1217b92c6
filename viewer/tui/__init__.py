"""The terminal interface, built on Textual. `actions` lists every key and what it does."""
