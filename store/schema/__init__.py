"""What a store holds on disk: its tables and migrations, and how values are encoded in their columns."""
