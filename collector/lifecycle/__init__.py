"""From job logs and Slurm's changes to one record for each attempt."""
