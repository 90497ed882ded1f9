"""Summarising each node's readings, an hour at a time, into `usage` records."""
