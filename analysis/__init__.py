"""Pure functions that reconstruct runs from spans and look for problems in them.

`run.Run` is the entry point: it builds the span `tree` and the `calls` in it. `extraction` computes `signals` from
content before it is redacted, and the `detectors` read those signals to raise findings. `injection`, `secrets`,
`shapes` and `text` hold the text analysis behind the signals.
"""
