"""The runs that `capybara demo` loads: a few recordings, and two weeks of generated traffic."""
