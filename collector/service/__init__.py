"""The head node's passes, run once or on schedules."""
