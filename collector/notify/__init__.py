"""Mail to users about their jobs, and notices to administrators."""
