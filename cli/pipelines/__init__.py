"""The ways in which commands start a pipeline, or borrow its processors."""
