"""One module for each command. `main.COMMAND_GROUPS` lists them, and a command's docstring is its `--help`."""
