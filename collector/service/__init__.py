"""The head node's tasks, run once or on schedules."""
