"""Everything that knows Slurm. Returns typed values and writes no file."""
