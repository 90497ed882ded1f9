"""Summaries of the job queue, with the same metrics as CMS's Global WorkQueue."""
