"""The store in PostgreSQL. Importing this imports the driver."""
