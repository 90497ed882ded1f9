"""Summaries of the work that waits, as CMS's Global WorkQueue makes them."""
