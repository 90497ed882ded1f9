"""The energy of jobs, from the meters of their nodes, from Slurm or from configured watts. It does no I/O."""
