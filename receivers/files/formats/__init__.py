"""The file formats. Each module converts its records to OTLP, and lists its classes in `FORMATS`."""
