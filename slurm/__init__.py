"""All code that is specific to Slurm. It returns typed values and writes no files."""
