"""The web page: one renderer for `serve`, `export --html` and the `html` exporter."""
