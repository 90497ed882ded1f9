"""The built-in metric samplers. Sizes are in bytes and times in seconds."""
