"""Panes: the scrollable lists with a cursor that make up each screen."""
