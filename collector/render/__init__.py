"""Presentation: tables and text for a terminal, JSON and CSV, and HTML pages."""
