"""Sending documents to OpenSearch or Elasticsearch with the bulk API.

This uses plain HTTP, because neither product's client library works with both servers.
"""

import logging
import re
from typing import Any, TypeVar

import msgspec

from collector.config.remotes import Publisher
from collector.publish.credentials import Credentials
from collector.publish.indices import family_of_record, sources, template
from collector.publish.mappings import Json
from collector.publish.sink import Document, OutageError, TooLargeError
from spool.errors import UsageError, explain
from spool.reader import StoredRecord
from spool.text import decode_text
from spool.version import VERSION

try:
    import urllib3
except ImportError:
    raise UsageError(
        "Publishing to OpenSearch or Elasticsearch needs urllib3. "
        "In jobspool's source directory, run: pip install '.[opensearch]'"
    ) from None

logging.getLogger("urllib3").setLevel(logging.ERROR)
T = TypeVar("T")

#: The errors that a document itself causes. Status 400 alone does not show that: the server also returns it for a
#: closed index or too many shards, which an administrator can fix.
_INVALID_DOCUMENT = re.compile(
    r"(mapper|mapper_parsing|document_parsing|strict_dynamic_mapping)_exception"
    r"|illegal_argument_exception: (Document contains|mapper |Limit of|DocValuesField)"
)


# The parts of the server's responses that are used.


class _ServerError(msgspec.Struct):
    type: str = ""
    reason: str | None = None
    caused_by: "_ServerError | None" = None

    def __str__(self) -> str:
        return f"{self.type}: {self.reason}" + (f" ({self.caused_by.reason})" if self.caused_by else "")


class _Result(msgspec.Struct):
    status: int = 0
    error: _ServerError | str | None = None


class _BulkItem(msgspec.Struct):
    index: _Result


class _BulkResponse(msgspec.Struct):
    items: list[_BulkItem]


class _Template(msgspec.Struct):
    meta: Json = msgspec.field(default={}, name="_meta")


class _TemplateEntry(msgspec.Struct):
    index_template: _Template


class _TemplatesResponse(msgspec.Struct):
    index_templates: list[_TemplateEntry] = []


class SearchSink:
    """The `Sink` for OpenSearch and Elasticsearch."""

    def __init__(self, publisher: Publisher, credentials: Credentials) -> None:
        self._publisher = publisher
        self._url = (publisher.url or "").rstrip("/")
        self._headers = {"User-Agent": f"jobspool/{VERSION}"}
        if credentials.api_key:
            self._headers["Authorization"] = f"ApiKey {credentials.api_key}"
        elif credentials.basic_auth:
            self._headers["Authorization"] = f"Basic {credentials.basic_auth}"
        options: dict[str, Any] = {} if publisher.check_host else {"assert_hostname": False}
        self._pool = urllib3.PoolManager(
            ssl_context=credentials.tls, retries=False, timeout=publisher.timeout, **options
        )
        self._used_families: set[str] = set()
        self._families_with_template: set[str] = set()

    def documents(self, record: StoredRecord, record_id: str) -> list[Document]:
        """Return a record's documents. The data of each is its two lines of a bulk request."""
        month, bodies = sources(record)
        family = family_of_record(record)
        self._used_families.add(family)
        index = f"{self._publisher.index_prefix}-{family}-{month}"
        documents = []
        for position, body in enumerate(bodies):
            document_id = f"{record_id}-{position}" if record.kind == "queue" else record_id
            action = {"index": {"_index": index, "_id": document_id}}
            data = b"%b\n%b\n" % (msgspec.json.encode(action), msgspec.json.encode(body))
            documents.append(Document(document_id, data))
        return documents

    def send(self, documents: list[Document]) -> None:
        if self._publisher.templates:
            for family in sorted(self._used_families - self._families_with_template):
                self._install_template(family)
        body = b"".join(document.data for document in documents)
        path = "_bulk?filter_path=items.*.status,items.*.error"
        items = self._request("POST", path, _BulkResponse, body, document_count=len(documents)).items
        if len(items) != len(documents):
            raise OutageError(f"{self._url} returned results for {len(items)} of {len(documents)} documents")
        temporary_failure = None
        for document, item in zip(documents, items, strict=True):
            result = item.index
            if result.status in (200, 201):
                document.finished = True
            elif result.status == 400 and _INVALID_DOCUMENT.match(str(result.error)):
                document.reject(str(result.error))
            else:
                temporary_failure = result
        if temporary_failure:
            status, error = temporary_failure.status, temporary_failure.error
            raise OutageError(f"{self._url} returned status {status} for some documents: {error}")

    def _install_template(self, family: str) -> None:
        """Install a family's index template, unless the server has one that was made from the same mapping.

        That keeps any settings that an administrator has added to it.
        """
        wanted = template(self._publisher.index_prefix, family)
        path = f"_index_template/{self._publisher.index_prefix}-{family}"
        installed = self._request("GET", path, _TemplatesResponse).index_templates
        if not any(entry.index_template.meta.items() >= wanted["_meta"].items() for entry in installed):
            self._request("PUT", path, _Result, msgspec.json.encode(wanted))
        self._families_with_template.add(family)

    def _request(
        self, method: str, path: str, response_type: type[T], body: bytes | None = None, document_count: int = 0
    ) -> T:
        """Make one HTTP request and decode its response. Raises OutageError, or TooLargeError for a bulk request."""
        headers = self._headers | {"Content-Type": "application/x-ndjson" if document_count else "application/json"}
        try:
            response = self._pool.request(method, f"{self._url}/{path}", body=body, headers=headers, redirect=False)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = next((part for part in (error.__cause__, *error.args) if isinstance(part, Exception)), error)
            raise OutageError(f"{self._url}: {explain(cause)}") from None
        summary = f"{self._url} returned HTTP {response.status} for {method} {path.partition('?')[0]}"
        if response.status == 413 and document_count:
            raise TooLargeError(f"{summary}: the request is too large", retry_batch_size=max(document_count // 2, 1))
        is_missing_template = response.status == 404 and method == "GET"
        try:
            if response.status == 200 or is_missing_template:
                return msgspec.json.decode(response.data, type=response_type)
            reason = msgspec.json.decode(response.data, type=_Result).error
        except (msgspec.DecodeError, UnicodeDecodeError):  # for example an error page from a proxy
            reason = decode_text(response.data)
        raise OutageError(f"{summary}: {reason or response.reason}")

    def close(self) -> None:
        self._pool.clear()
