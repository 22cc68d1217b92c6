"""A processor and an exporter for capybara, in a package of their own."""
