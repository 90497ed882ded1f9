"""Lifecycles: one record for each attempt of a job, derived from job logs, Slurm's job changes and hook records."""
