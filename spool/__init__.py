"""Records and their storage: the spool, the merge, the archive and its readers. Nothing here talks to a scheduler."""
