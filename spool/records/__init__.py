"""What a record is: its types, its checks and its identity."""
