"""Working pipelines, one for each way of using capybara."""
