"""Each format turns its records into OTLP, written in the GenAI conventions."""
