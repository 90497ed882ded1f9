"""Health of the collection: `status`, `coverage`, `doctor` and the Prometheus metrics."""
