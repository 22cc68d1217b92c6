"""What the `file` and `claude` receivers and `capybara import` share: formats, following and offsets."""
