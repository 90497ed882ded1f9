"""The query tables of jobs: a cache with one row for each attempt, which the collector keeps up to date."""
