"""`jobspool nodes`."""

import logging
from dataclasses import replace

import click

from collector.archive.clusters import last_record_times
from collector.archive.filters import make_query, matches_patterns
from collector.archive.reader import Archive
from collector.cli.options import node_option, output_options, pattern_option, range_options, site_options
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site
from collector.formatting import clock, duration
from collector.nodes.changes import MAX_STEP_SECONDS
from collector.nodes.intervals import StateHistory, clusters_of, state_history
from collector.nodes.outages import TOTAL_FIELDS, Outage, outage_totals, outages_in, whole_outages
from collector.nodes.status import OUTAGE_STATES
from collector.render import node_tables
from collector.render.output import Output
from collector.units import Seconds
from spool.errors import UsageError
from spool.query import Query
from spool.records.times import moment


def _seconds(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else Seconds.parse(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("nodes")
@node_option
@click.option(
    "--state",
    type=click.Choice([state.value for state in OUTAGE_STATES], case_sensitive=False),
    multiple=True,
    help="Only outages with this state. Can be repeated.",
)
@pattern_option("--reason", what="reason, such as '*DIMM*'")
@pattern_option("--set-by", what="author of the reason")
@click.option("--min-duration", metavar="TIME", callback=_seconds, help="Only outages of at least this long, as in 2h.")
@click.option("--ongoing", is_flag=True, help="Only outages that were not over at the last poll.")
@click.option("--by", type=click.Choice(list(TOTAL_FIELDS)), help="Add up the outages of each node or reason.")
@click.option("--suspect", is_flag=True, help="List the nodes on which several users' jobs fail unusually often.")
@range_options
@output_options()
@site_options()
def command(
    site: Site,
    nodes: tuple[str, ...],
    min_duration: float | None,
    ongoing: bool,
    by: str | None,
    suspect: bool,
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    output: Output,
    **patterns: tuple[str, ...],
) -> int:
    """List the outages of nodes: when each was drained, down or in maintenance, why, and who set that.

    Without --from and --to, the whole archive is read. An outage that overlaps the range is listed whole, but --by
    counts only the time in the range. Without --from, --suspect looks at the last 30 days.

    \b
    Examples:
      jobspool nodes -S 7d --min-duration 1h
      jobspool nodes --by reason -S 2026-03 -E 2026-04
      jobspool nodes --suspect
    """
    if suspect and (by or ongoing or min_duration is not None or any(patterns.values())):
        raise UsageError("--suspect cannot be combined with --by or with the filters for outages")
    query = make_query(site.config, clusters, start, end, nodes=nodes)
    archive = open_archive(site)
    if suspect:
        _print_suspects(archive, query, output)
        return exit_code_of(archive)

    outages = []
    has_states = False
    needs_whole = not by or ongoing or min_duration
    for cluster in clusters_of(archive, query):
        history = state_history(archive, cluster, query)
        has_states = has_states or bool(history.nodes)
        for outage in whole_outages(archive, history, query) if needs_whole else outages_in(history, query):
            is_long_enough = outage.seconds >= (min_duration or 0)
            if is_long_enough and not (ongoing and outage.end_time) and matches_patterns(outage, patterns):
                outages.append(outage)
        _say_if_unpolled(history, query, site)
    if_empty = "No outages match" if has_states else "No states from Slurm were recorded for these nodes and times"
    if by:
        output.print_rows(outage_totals(outages, by, query), TOTAL_FIELDS[by], node_tables.OUTAGE_TOTALS[by], if_empty)
    else:
        output.print_rows(outages, Outage.__struct_fields__, node_tables.OUTAGES, if_empty)
    return exit_code_of(archive)


def _say_if_unpolled(history: StateHistory, query: Query, site: Site) -> None:
    """Say that the list can be incomplete, if part of the range has no polls."""
    if not history.nodes:
        return
    if query.start and history.first_poll - query.start > MAX_STEP_SECONDS:  # as on a site that is new
        first = clock(moment(min(history.first_poll, query.end)), site.zone, seconds=False)
        logging.info("%s has no polls in this time range before %s", history.cluster, first)
    if gaps := history.unpolled(query.start, query.end):
        total = duration(sum(end - start for start, end in gaps))
        start, end = (clock(moment(time), site.zone, seconds=False) for time in gaps[-1])
        message = "Outages may be missing: %s was not polled for %s, most recently from %s to %s"
        logging.info(message, history.cluster, total, start, end)


def _print_suspects(archive: Archive, query: Query, output: Output) -> None:
    from collector.jobs.listing import list_jobs
    from collector.nodes.suspects import SUSPECT_RANGE_SECONDS, Suspect, find_suspects

    suspects = []
    for cluster, last_time in sorted(last_record_times(archive).items()):
        if query.wants_cluster(cluster):
            start = query.start or max(min(query.end, last_time) - SUSPECT_RANGE_SECONDS, 0)
            # A node is compared with all others, also with those that --node leaves out.
            of_cluster = replace(query, clusters=archive.config.all_cluster_names(cluster), nodes=frozenset())
            found = find_suspects(cluster, list_jobs(archive, replace(of_cluster, start=start)))
            suspects += [suspect for suspect in found if query.wants_node(suspect.node)]
    output.print_rows(suspects, Suspect.__struct_fields__, node_tables.SUSPECTS, "No suspect nodes")
