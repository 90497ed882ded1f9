"""Sending archives to other sites, and taking theirs in."""
