"""Components that stand between receivers and exporters."""
