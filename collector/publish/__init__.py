"""Publishing records as documents to a STOMP broker, OpenSearch or Elasticsearch."""
