"""Exporting the archive to other sites, and importing their exports."""
