"""What components share that listen or connect."""
