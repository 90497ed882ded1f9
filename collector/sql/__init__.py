"""SQL over the records, with DuckDB."""
