"""Analysis of jobs: what each one used, how efficient it was, and what to change."""
