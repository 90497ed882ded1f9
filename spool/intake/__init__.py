"""From a file of any accepted shape to checked records."""
