"""The TOML config: its schema, and what it comes to on this machine."""
