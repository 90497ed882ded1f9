"""Setting a site up: its config, hook, units and directories."""
