"""Records and their files: the spool, the merge, the archive and its readers. Knows no scheduler."""
