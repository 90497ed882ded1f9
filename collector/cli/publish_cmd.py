"""`jobspool publish`."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import click
import msgspec

from collector.archive.filters import make_query
from collector.cli.exit_codes import DONE, FAILED, exit_code
from collector.cli.options import range_options, site_options, type_option
from collector.cli.remote_options import file_option
from collector.config.remotes import Publisher
from collector.config.site import Site
from collector.publish.delivery import PublishReport
from collector.publish.indices import OTHER, family_of, template
from collector.publish.progress import query_of, settings_hash
from collector.publish.send import send_again, send_new
from collector.render.output import print_json_lines
from collector.suggestions import did_you_mean
from collector.units import Seconds, decode_quantity
from spool.control import waiting_for_locks
from spool.errors import JobspoolError, UsageError, explain
from spool.query import Query
from spool.records.identity import digest
from spool.records.kinds import ERROR, MODELS


def _publisher_at(url: str, settings: dict[str, Any]) -> Publisher:
    """Return a publisher for a URL. No message repeats the URL, because it may contain a password."""
    if "@" in url:
        raise click.UsageError(
            "Do not put a user or password in the URL. Use --user, and --password-file or --password-env"
        )
    if stomp := re.fullmatch(r"stomp(\+ssl)?://([^/]+)(/.+)", url):
        settings = settings | {"tls": bool(stomp[1]), "brokers": stomp[2].split(","), "destination": stomp[3]}
    elif url.startswith("http"):
        settings = settings | {"url": url}
    else:
        raise click.UsageError(
            "Invalid URL. Use https://HOST:PORT or stomp+ssl://HOST:PORT/topic/NAME, or http or stomp for no TLS"
        )
    try:
        return msgspec.convert(settings, Publisher, dec_hook=decode_quantity)
    except msgspec.ValidationError as error:
        raise click.UsageError(str(error)) from None


def _configured_publishers(site: Site, names: tuple[str, ...], settings: dict[str, Any]) -> dict[str, Publisher]:
    """Return the config's publishers with these names, or with no names all of them."""
    publishers = site.config.publishers
    for name in names:
        if name in publishers:
            continue
        if re.fullmatch(r"[\w-]+", name):
            raise click.UsageError(f"Unknown publisher {name}{did_you_mean(name, publishers)}")
        raise click.UsageError("Unknown publisher. A URL must be the only argument, and must start with its scheme")
    if settings:
        raise click.UsageError(f"--{min(settings).replace('_', '-')} can be used only with a URL")
    if not publishers:
        raise click.UsageError("Give a URL, or add [publishers] to the config")
    return {name: publishers[name] for name in names or publishers}


def _intersection(configured: frozenset[str], requested: frozenset[str]) -> frozenset[str]:
    """Intersect two filters, of which an empty one means everything."""
    return configured & requested if configured and requested else configured | requested


def _narrowed(configured: Query, requested: Query) -> Query | None:
    """Return what both queries select, or None for nothing. Options never add to what the config lets a server have."""
    kinds = _intersection(configured.kinds, requested.kinds)
    clusters = _intersection(configured.clusters, requested.clusters)
    if (requested.kinds and not kinds) or (requested.clusters and not clusters):
        return None
    return replace(requested, kinds=kinds, clusters=clusters, start=max(configured.start, requested.start))


def _index_templates(site: Site, publishers: Iterable[Publisher], kinds: tuple[str, ...]) -> Iterator[object]:
    for publisher in publishers:
        if publisher.url:
            prefix = publisher.index_prefix
            published_kinds = kinds or query_of(site, publisher).kinds or [*MODELS, ERROR, OTHER]
            for family in sorted(set(map(family_of, published_kinds))):
                yield {"name": f"{prefix}-{family}", "body": template(prefix, family)}


def _warn_of_unknown_types(kinds: Iterable[str]) -> None:
    for kind in kinds:
        if family_of(kind) == OTHER:
            logging.warning("Unknown record type %s%s", kind, did_you_mean(kind, MODELS))


def _send(site: Site, name: str, label: str, publisher: Publisher, resend: Query | None) -> tuple[PublishReport, int]:
    """Send to one publisher. Return its report, and the exit code that it has if it sent nothing."""
    try:
        with waiting_for_locks():
            report = (
                send_again(site, label, publisher, resend) if resend else send_new(site, name, publisher, label=label)
            )
    except (JobspoolError, OSError) as error:  # the other publishers still get their turn
        report = PublishReport()
        report.add_error(f"{label}: {explain(error)}")
        return report, error.exit_code if isinstance(error, UsageError) else FAILED
    logging.info("%s: sent %d records as %d documents", label, report.records, report.documents)
    return report, FAILED


@click.command("publish")
@click.argument("names", nargs=-1, metavar="[NAME... | URL]")
@type_option()
@range_options
@click.option("--templates", is_flag=True, help="Print the OpenSearch index templates, and send nothing.")
@click.option("--user", metavar="NAME", help="User name for the server.")
@file_option("--password-file", "File that contains the password.")
@click.option("--password-env", metavar="VARIABLE", help="Environment variable that contains the password.")
@file_option("--api-key-file", "File that contains the encoded Elasticsearch API key.")
@click.option("--api-key-env", metavar="VARIABLE", help="Environment variable that contains that API key.")
@file_option("--ca-file", "CA certificate file for verifying the server. Default: the system's CAs.")
@file_option("--cert-file", "Client certificate file.")
@file_option("--key-file", "Private key file of the client certificate.")
@click.option("--index-prefix", metavar="PREFIX", help="Prefix of the index names. Default: jobspool.")
@click.option("--timeout", type=Seconds.parse, metavar="DURATION", help="Timeout for each batch. Default: 60s.")
@site_options()
def command(
    site: Site,
    names: tuple[str, ...],
    kinds: tuple[str, ...],
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    templates: bool,
    **options: Any,
) -> int:
    """Send new records to OpenSearch or Elasticsearch, or queue summaries to a STOMP broker.

    NAME is a publisher in the config. Without NAME, all publishers in the config are used. A URL needs no config:
    https://HOST:PORT for a search server, or stomp+ssl://HOST:PORT/topic/NAME for a broker. To connect without TLS, use
    http:// or stomp://. The login, TLS, --index-prefix and --timeout options work only with a URL.

    Normally each record is sent once. With --from or --to, the records in that range are sent again. With a publisher
    from the config, --type and --cluster also cause the matching records to be sent again.

    Needs: pip install '.[opensearch]' or '.[stomp]'

    \b
    Examples:
      jobspool publish
      jobspool publish https://search.example:9200 --type lifecycle
    """
    settings = {key: value for key, value in options.items() if value is not None}
    requested = make_query(site.config, clusters, start, end, kinds=kinds)
    is_resend = start is not None or end is not None
    url = names[0] if len(names) == 1 and "://" in names[0] else None
    if url:
        publisher = _publisher_at(url, settings | {"types": list(kinds), "clusters": list(clusters)})
        publishers = {f"url.{digest((url + settings_hash(site, publisher)).encode()).hex()}": publisher}
    else:
        publishers = _configured_publishers(site, names, settings)
        is_resend = is_resend or bool(kinds or clusters)
    if templates:
        print_json_lines(_index_templates(site, publishers.values(), kinds))
        return DONE
    configured = {name: query_of(site, publisher) for name, publisher in publishers.items()}
    _warn_of_unknown_types(set(kinds).union(*(query.kinds for query in configured.values())))
    results = []
    for name, publisher in publishers.items():
        if query := _narrowed(configured[name], requested):
            results.append(_send(site, name, url or f"publish:{name}", publisher, query if is_resend else None))
    if not results:
        raise click.UsageError("None of these publishers is configured for that type or cluster")
    reports, failure_codes = zip(*results, strict=True)
    if all(report.problems and not (report.records or report.rejected) for report in reports):
        return int(min(failure_codes))
    return exit_code(*reports)
