"""Components that bring data in, always as OTLP."""
