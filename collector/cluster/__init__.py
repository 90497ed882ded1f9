"""Analysis of a whole cluster: its load, hardware faults and link errors."""
