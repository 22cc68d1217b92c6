"""Decides who may use the web page: tokens, a proxy's user header, and requests from other sites."""
