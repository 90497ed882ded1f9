"""Following files that other programs append to."""
