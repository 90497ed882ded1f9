"""Moving a machine's outbox to the spool."""

import os
from contextlib import suppress

from spool.durable import Draft, make_folder
from spool.errors import JobspoolError, explain
from spool.hints import SUFFIXES, claimed_name, hint_of, hinted_name
from spool.producers import open_regular
from spool.report import Report
from spool.store import Store


def ship(store: Store, producer: str) -> Report:
    """A file leaves the outbox once its copy is durable. A crash between the two makes a harmless double."""
    report = Report()
    outbox = store.outbox.readable()
    names: list[str] = []
    with suppress(FileNotFoundError):
        names = sorted(name for name in os.listdir(outbox) if name[0] != "." and name.endswith(SUFFIXES))
    for name in names:
        try:
            with open_regular(outbox / name) as file:
                data = file.read()
        except FileNotFoundError:
            continue
        except OSError as error:
            report.complain(explain(error))
            continue
        hint = hint_of(name)
        try:
            folder = store.spool.writable() / producer
            make_folder(folder, store.spool.mode)
            with Draft(folder) as draft:
                draft.write(data)
                draft.publish(hinted_name(hint) if hint else claimed_name(name))
        except (OSError, JobspoolError) as error:
            report.complain(f"the outbox keeps its files for now: {explain(error)}")
            break
        (outbox / name).unlink(missing_ok=True)
        report.records += data.count(b"\n")
    return report
