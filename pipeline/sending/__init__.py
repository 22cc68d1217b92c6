"""The durable queue, and the retries that every exporter which sends over a network shares."""
