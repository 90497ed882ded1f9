"""Sealed hours: their parts, manifests and journal."""
