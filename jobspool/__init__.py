"""Reading a site's records and jobs from Python. docs/python.md describes the names."""

from collector.api import Archive, DamageError, JobspoolError, UsageError

__all__ = ["Archive", "DamageError", "JobspoolError", "UsageError"]
