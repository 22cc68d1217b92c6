"""File reading shared by `capybara import` and the `file`, `claude` and `capture` receivers.

`records` splits a stream into records, `reading` picks each one's format from the `registry`, and `formats` convert
them to OTLP. `following` is the base class for receivers that tail files and save `offsets`.
"""
