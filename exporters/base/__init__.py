"""The base classes that several exporters share."""
