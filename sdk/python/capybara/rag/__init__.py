"""RAG capture: runs are recorded stage by stage, and appended to files that the collector follows."""
