"""The self-service directories, from which users read their own jobs."""
