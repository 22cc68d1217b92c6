"""The tests, in folders that mirror the source. Shared helpers are in `support`."""
