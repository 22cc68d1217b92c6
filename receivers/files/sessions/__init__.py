"""What the readers of coding agents' logs share. A reader subclasses `log.SessionLog`."""
