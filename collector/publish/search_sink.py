"""Documents to OpenSearch or Elasticsearch, by bulk request. Plain HTTP suits both, as neither's client does."""

import logging
import re
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from collector.config.remotes import Publisher
from collector.publish.access import Access
from collector.publish.indices import family_of, sources, template
from collector.publish.shapes import Json
from collector.publish.sink import Document, OutageError, TooLargeError
from spool.errors import UsageError, explain
from spool.reader import Stored
from spool.text import decode_text
from spool.version import VERSION

try:
    import urllib3
except ImportError:
    raise UsageError("OpenSearch needs urllib3; in jobspool's clone, run: pip install '.[opensearch]'") from None

logging.getLogger("urllib3").setLevel(logging.ERROR)
T = TypeVar("T")

#: Status 400 also answers a closed index or a lack of shards, which an administrator can mend.
_DOCUMENTS_FAULT = re.compile(
    r"(mapper|mapper_parsing|document_parsing|strict_dynamic_mapping)_exception"
    r"|illegal_argument_exception: (Document contains|mapper |Limit of|DocValuesField)"
)


class _Cause(msgspec.Struct):
    type: str = ""
    reason: str | None = None
    caused_by: "_Cause | None" = None

    def __str__(self) -> str:
        return f"{self.type}: {self.reason}" + (f" ({self.caused_by.reason})" if self.caused_by else "")


class _Outcome(msgspec.Struct):
    status: int = 0
    error: _Cause | str | None = None


class _Item(msgspec.Struct):
    index: _Outcome


class _Bulk(msgspec.Struct):
    items: list[_Item]


class _Template(msgspec.Struct):
    meta: Json = msgspec.field(default={}, name="_meta")


class _Named(msgspec.Struct):
    index_template: _Template


class _Templates(msgspec.Struct):
    index_templates: list[_Named] = []


class SearchSink:
    def __init__(self, publisher: Publisher, access: Access) -> None:
        self._publisher = publisher
        self._url = (publisher.url or "").rstrip("/")
        self._headers = {"User-Agent": f"jobspool/{VERSION}"}
        if access.api_key or access.basic:
            self._headers["Authorization"] = f"ApiKey {access.api_key}" if access.api_key else f"Basic {access.basic}"
        names: dict[str, Any] = {} if publisher.check_host else {"assert_hostname": False}
        self._pool = urllib3.PoolManager(ssl_context=access.tls, retries=False, timeout=publisher.timeout, **names)
        self._families: set[str] = set()
        self._templated: set[str] = set()

    def documents(self, record: Stored, name: str) -> list[Document]:
        (month, found), family = sources(record), family_of(record.kind)
        self._families.add(family)
        index, documents = f"{self._publisher.index_prefix}-{family}-{month}", []
        for place, source in enumerate(found):
            own = f"{name}-{place}" if record.kind == "queue" else name
            action = {"index": {"_index": index, "_id": own}}
            documents.append(Document(own, b"%b\n%b\n" % (msgspec.json.encode(action), msgspec.json.encode(source))))
        return documents

    def send(self, documents: list[Document]) -> None:
        for family in sorted(self._families - self._templated) if self._publisher.templates else ():
            self._install(family)
        body = b"".join(document.data for document in documents)
        items = self._ask("POST", "_bulk?filter_path=items.*.status,items.*.error", _Bulk, body, len(documents)).items
        if len(items) != len(documents):
            raise OutageError(f"{self._url} answered for {len(items)} of {len(documents)} documents")
        later = None
        for document, outcome in zip(documents, (item.index for item in items), strict=True):
            if outcome.status == 400 and _DOCUMENTS_FAULT.match(str(outcome.error)):
                document.refusal = str(outcome.error)
            elif outcome.status not in (200, 201):
                later = outcome
                continue
            document.settled = True
        if later:
            raise OutageError(f"{self._url} answered {later.status} for some documents: {later.error}")

    def _install(self, family: str) -> None:
        """One that came from the same mapping is left, with whatever its administrator has added."""
        wanted = template(self._publisher.index_prefix, family)
        path = f"_index_template/{self._publisher.index_prefix}-{family}"
        present = self._ask("GET", path, _Templates).index_templates
        if not any(named.index_template.meta.items() >= wanted["_meta"].items() for named in present):
            self._ask("PUT", path, _Outcome, msgspec.json.encode(wanted))
        self._templated.add(family)

    def _ask(self, method: str, path: str, answer: type[T], body: bytes | None = None, documents: int = 0) -> T:
        headers = self._headers | {"Content-Type": "application/x-ndjson" if documents else "application/json"}
        try:
            response = self._pool.request(method, f"{self._url}/{path}", body=body, headers=headers, redirect=False)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = next((part for part in (error.__cause__, *error.args) if isinstance(part, Exception)), error)
            raise OutageError(f"{self._url}: {explain(cause)}") from None
        said = f"{self._url} answered {response.status} to {method} {path.partition('?')[0]}"
        if response.status == 413 and documents:
            raise TooLargeError(f"{said}: it is too large", max(documents // 2, 1))
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            if response.status == 200 or (response.status, method) == (404, "GET"):
                return msgspec.json.decode(response.data, type=answer)
            raise OutageError(f"{said}: {msgspec.json.decode(response.data, type=_Outcome).error or response.reason}")
        raise OutageError(f"{said}: {decode_text(response.data) or response.reason}")

    def close(self) -> None:
        self._pool.clear()
