"""Answers from the archive: what jobs did, and where the time went."""
