"""The merge, which moves records from the spool into the archive."""
