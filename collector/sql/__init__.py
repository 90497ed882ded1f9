"""SQL queries over the records, run by DuckDB."""
