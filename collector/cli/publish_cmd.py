import logging
import re
from dataclasses import replace
from typing import Any

import click
import msgspec

from collector.archive.filters import make_query
from collector.cli.options import DONE, FAILED, exit_code, range_options, site_options, type_option
from collector.cli.remote_options import absolute
from collector.config.load import nearest
from collector.config.remotes import Publisher
from collector.config.site import Site
from collector.publish.delivery import Published
from collector.publish.indices import OTHER, family_of, template
from collector.publish.progress import purpose_of, query_of
from collector.publish.send import send_again, send_new
from collector.units import Seconds, decode_quantity
from spool.control import waiting_for_locks
from spool.errors import JobspoolError, UsageError, explain
from spool.query import Query
from spool.records.identity import digest
from spool.records.kinds import ERROR, MODELS


def _at(url: str, keys: dict[str, Any]) -> Publisher:
    """No message repeats the URL, which may have a password in it."""
    if "@" in url:
        raise click.UsageError("a URL takes no user or password: give --user, and --password-file or --password-env")
    if stomp := re.fullmatch(r"stomp(\+ssl)?://([^/]+)(/.+)", url):
        keys |= {"tls": bool(stomp[1]), "brokers": stomp[2].split(","), "destination": stomp[3]}
    elif url.startswith("http"):
        keys["url"] = url
    else:
        raise click.UsageError(
            "a URL is https://HOST:PORT or stomp+ssl://HOST:PORT/topic/NAME; without TLS, http or stomp"
        )
    try:
        return msgspec.convert(keys, Publisher, dec_hook=decode_quantity)
    except msgspec.ValidationError as error:
        raise click.UsageError(str(error)) from None


def _named(site: Site, names: tuple[str, ...]) -> dict[str, Publisher]:
    publishers = site.config.publishers
    for name in (name for name in names if name not in publishers):
        shown = name if re.fullmatch(r"[\w-]+", name) else "of that name, and a URL must come alone, with its scheme"
        raise click.UsageError(f"there is no publisher {shown}{nearest(name, publishers)}")
    return {name: publishers[name] for name in names or publishers}


def _narrowed(own: Query, asked: Query) -> Query | None:
    """The command line never widens what the config lets a server have."""
    kinds, clusters = (
        a & b if a and b else a | b for a, b in ((own.kinds, asked.kinds), (own.clusters, asked.clusters))
    )
    if (asked.kinds and not kinds) or (asked.clusters and not clusters):
        return None
    return replace(asked, kinds=kinds, clusters=clusters, start=max(own.start, asked.start))


def _print_templates(site: Site, publishers: list[Publisher], kinds: list[str]) -> None:
    for publisher in (publisher for publisher in publishers if publisher.url):
        for family in sorted(set(map(family_of, kinds or query_of(site, publisher).kinds or [*MODELS, ERROR, OTHER]))):
            prefix = publisher.index_prefix
            click.echo(msgspec.json.encode({"name": f"{prefix}-{family}", "body": template(prefix, family)}))


@click.command("publish")
@site_options()
@click.argument("names", nargs=-1, metavar="[NAME... | URL]")
@type_option()
@range_options
@click.option("--templates", is_flag=True, help="Print the index templates, and send nothing.")
@click.option("--user", help="With a URL, as are the options below.")
@click.option("--password-file", metavar="FILE", callback=absolute, help="Holds the password.")
@click.option("--password-env", metavar="VARIABLE", help="Holds the password.")
@click.option("--api-key-file", metavar="FILE", callback=absolute, help="Holds Elasticsearch's encoded API key.")
@click.option("--api-key-env", metavar="VARIABLE", help="Holds Elasticsearch's encoded API key.")
@click.option(
    "--ca-file", metavar="FILE", callback=absolute, help="Whom to trust; by default the system's authorities."
)
@click.option("--cert-file", metavar="FILE", callback=absolute, help="A client certificate.")
@click.option("--key-file", metavar="FILE", callback=absolute, help="Its key.")
@click.option("--index-prefix", metavar="PREFIX", help="By default jobspool.")
@click.option("--timeout", type=Seconds.parse, metavar="TIME", help="The deadline of each batch; by default 60s.")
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
    """Send the records that the config's publishers have not had, sealed or not. Without NAME, all are served.

    A URL needs no config: https://HOST:PORT for OpenSearch or Elasticsearch, or stomp+ssl://HOST:PORT/topic/NAME for
    queue documents to a broker (http and stomp have no TLS).

    With --from or --to, the range is sent again, whatever was sent before. So it is with --type or --cluster for a
    publisher of the config's.
    """
    keys = {key: value for key, value in options.items() if value is not None}
    asked = make_query(site.config, clusters, start, end, kinds=kinds)
    again = start is not None or end is not None
    if url := next((name for name in names if "://" in name and len(names) == 1), None):
        own = _at(url, keys | {"types": list(kinds), "clusters": list(clusters)})
        publishers = {f"url.{digest((url + purpose_of(site, own)).encode()).hex()}": own}
    else:
        publishers, again = _named(site, names), again or bool(kinds or clusters)
        if keys or not publishers:
            raise click.UsageError(
                f"--{min(keys).replace('_', '-')} goes with a URL"
                if keys
                else "give a URL, or [publishers] in the config"
            )
    if templates:
        _print_templates(site, list(publishers.values()), list(kinds))
        return DONE
    for kind in {kind for publisher in publishers.values() for kind in query_of(site, publisher).kinds} | set(kinds):
        if family_of(kind) == OTHER:
            logging.warning("%s is no record type of jobspool's%s", kind, nearest(kind, MODELS))
    queries = {name: query for name, one in publishers.items() if (query := _narrowed(query_of(site, one), asked))}
    if not queries:
        raise click.UsageError("that type or cluster is none that these publishers take")
    reports, codes = [], []
    for name, query in queries.items():
        label = url or f"publish:{name}"
        try:
            if again:
                report = send_again(site, label, publishers[name], query)
            else:
                with waiting_for_locks():
                    report = send_new(site, name, publishers[name], label=label)
            logging.info("%s: sent %d records as %d documents", label, report.records, report.documents)
        except (JobspoolError, OSError) as error:  # the others are still served
            (report := Published()).add_error(f"{label}: {explain(error)}")
            codes.append(error.exit_code if isinstance(error, UsageError) else FAILED)
        reports.append(report)
    if all(report.problems and not (report.records or report.rejected) for report in reports):
        return min(codes) if len(codes) == len(reports) else FAILED
    return exit_code(*reports)
