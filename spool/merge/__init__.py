"""From the spool to the archive."""
