"""GPUs, through their makers' libraries."""
