"""The lines above and below a screen's panes."""
