"""Hardware errors, sensors and link error rates."""
