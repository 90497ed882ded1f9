"""A small generated cluster, for trying jobspool without Slurm. Nothing in it was measured."""
