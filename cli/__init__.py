"""The `capybara` command line. Commands parse options, call the library and print the result."""
