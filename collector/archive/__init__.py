"""The one reader of records, with its filters and its detection of gaps."""
