"""The persistent queue, retries and dead-letter queue shared by every exporter that sends over a network."""
