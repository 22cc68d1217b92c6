"""The file formats. Each converts its records to OTLP spans in the GenAI conventions."""
