"""Ways of looking at a store. The modules at this level say what to show; `tui` and `web` say how."""
