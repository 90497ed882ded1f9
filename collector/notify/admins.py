"""The notices to administrators. Each has all events that its recipient has not been told of."""

from collections import defaultdict
from collections.abc import Iterator

from collector.formatting import clock, counted
from collector.notify.admin_events import AdminEvent, admin_events
from collector.notify.context import Context
from collector.notify.message import Kind, Message, key_of
from collector.notify.secrets import webhook_keys
from collector.render.job_tables import folded_nodes
from collector.render.sections import bullet_lines
from spool.records.names import printable
from spool.records.times import HOUR

_MAX_LISTED_GROUPS = 100
_MAX_DETAIL_LENGTH = 500
#: A node is flapping if this many notices in this time had outages of it. Its next outages wait for another notice.
_FLAPPING_NOTICES, _FLAPPING_SECONDS = 3, 6 * HOUR


def admin_messages(context: Context) -> Iterator[Message]:
    admins, ledger = context.config.admins, context.ledger
    destinations = [(key, True) for key in webhook_keys(context.site)] + [(address, False) for address in admins.to]
    ready = [pair for pair in destinations if not ledger.count_sent(Kind.ADMIN, admins.pause, recipient=pair[0])]
    events = admin_events(context) if ready else []
    for recipient, is_webhook in ready:
        new = {}
        for event in events:
            key = key_of(event.type, event.name, event.identity, recipient)
            # If a mail can say that mail is failing, that is no longer true.
            is_outdated = (event.type, event.name) == ("source", "notify") and not is_webhook
            if ledger.is_due(key, event.repeat_after_seconds) and not is_outdated:
                new[key] = event
        node_keys = [key_of("outages", event.name, recipient) for event in new.values() if event.type == "outage"]
        flapping = [key for key in node_keys if ledger.times_sent(key, _FLAPPING_SECONDS) >= _FLAPPING_NOTICES]
        if len(flapping) < len(new):
            summary, listed = _describe(context, list(new.values()))
            text = context.templates.fill("admin", summary=summary, list=listed)
            documents = [_document(event) for event in new.values()]
            keys = [*new, *sorted(set(node_keys))]
            yield Message(Kind.ADMIN, recipient, text.subject, text.body, keys, None, is_webhook, documents)


def _document(event: AdminEvent) -> object:
    return {name: getattr(event, name) for name in ("type", "name", "time", "summary", "detail")}


def _describe(context: Context, events: list[AdminEvent]) -> tuple[str, str]:
    """Return a line for the subject, and the list. Nodes to which the same has happened share an entry."""
    groups: dict[tuple[str, str], list[AdminEvent]] = defaultdict(list)
    for event in events:
        groups[event.summary, event.detail].append(event)
    headlines, entries = [], []
    for (summary, detail), group in groups.items():
        names = sorted({event.name for event in group})
        if group[0].type == "source":
            headlines.append(f"Source {', '.join(names)} {summary}")
        else:
            headlines.append(f"{'Node' if len(names) == 1 else 'Each of'} {folded_nodes(names)} {summary}")
        time = clock(min(event.time for event in group), context.site.zone, seconds=False)
        entries.append(f"{headlines[-1]} ({time}). {detail[:_MAX_DETAIL_LENGTH]}")
    if len(entries) > _MAX_LISTED_GROUPS:
        more = f"... and {len(entries) - _MAX_LISTED_GROUPS:,} more. See `jobspool nodes` and `jobspool hardware`."
        entries[_MAX_LISTED_GROUPS:] = [more]
    others = f", and {counted(len(headlines) - 1, 'other event')}" if len(headlines) > 1 else ""
    return printable(headlines[0]) + others, "\n".join(bullet_lines(entries, context.terminal))
