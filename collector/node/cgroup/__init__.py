"""Reading the cgroups of Slurm's jobs."""
