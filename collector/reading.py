"""Opening the archive, or another source of jobs."""
