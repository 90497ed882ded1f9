"""The built-in samplers. In metrics, sizes are in bytes and times are in seconds."""
