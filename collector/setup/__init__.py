"""The `setup` command: a site's config, hook, systemd units and directories."""
