"""The TOML config: its schema, its loading, and the settings that result on this machine."""
