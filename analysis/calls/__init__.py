"""Works out the calls in a run from its span tree: counts each once, pairs tool calls, and groups conversations."""
