"""Reading validated records from a file in any accepted format."""
