"""Analysis of nodes: their states over time, their outages, one node's timeline, and nodes on which jobs fail."""
