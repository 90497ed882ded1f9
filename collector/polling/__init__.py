"""Polling Slurm, and recording the changes in its jobs and nodes."""
