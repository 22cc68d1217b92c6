"""Networking code that components share: listening, TLS, headers, proxies and HTTP responses."""
