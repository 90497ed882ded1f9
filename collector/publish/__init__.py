"""Sending records onward as documents: to a STOMP broker, or to OpenSearch or Elasticsearch."""
