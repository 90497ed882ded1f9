"""The sums of `jobspool usage`: hours, waits, utilisation, energy and cost."""
