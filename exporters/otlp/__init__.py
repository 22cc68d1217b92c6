"""The `otlp_grpc` and `otlp_http` exporters. Each is imported alone, so neither pays for the other's library."""
