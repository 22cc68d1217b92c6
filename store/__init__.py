"""The database: its schema, the writer and typed queries."""
