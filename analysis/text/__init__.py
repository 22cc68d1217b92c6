"""What a text says, as far as detectors need to know."""
