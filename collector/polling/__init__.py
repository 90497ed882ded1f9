"""Turning Slurm's answers into records of what changed."""
