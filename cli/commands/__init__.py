"""One module for each command, which `main.COMMANDS` names."""
