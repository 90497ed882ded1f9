"""Sonar's directory tree with Sonar's own conventions, for Jobanalyzer. It has one file a day for each node."""

from pathlib import Path

from collector.export.layout import Made, Source
from spool.archive.manifest import JournalEntry
from spool.records.conventions import as_sonar_writes
from spool.records.decode import seconds_of
from spool.records.names import shortened

_FILES = {
    "sample": "0+sample-{}.json",
    "sysinfo": "0+sysinfo-{}.json",
    "jobs": "0+job-slurm.json",
    "cluster": "0+cluzter-slurm.json",
}
#: A file name has at most 255 bytes, and a destination adds 11 to it while the file is being written.
_LONGEST_FILE_NAME = 244


def _file_name(kind: str, node: str) -> str:
    room = _LONGEST_FILE_NAME - len(_FILES[kind].format(""))
    return _FILES[kind].format(shortened(node, room))


def _changed(source: Source, entries: list[JournalEntry]) -> dict[str, set[str]]:
    """The nodes of each type that have new records. A tombstone has none, so pruning leaves the tree as it is."""
    changed: dict[str, set[str]] = {}
    for entry in entries:
        sealed = source.sealed(entry.hour_number, entry.commit)
        for kind in sealed.kinds() & _FILES.keys():
            changed.setdefault(kind, set()).update(sealed.nodes(kind))
    return changed


class SonarLayout:
    span_hours = 24

    def make(self, source: Source, entries: list[JournalEntry], scratch: Path) -> Made:
        """The files that these commits add to, each anew for its whole day."""
        changed = _changed(source, entries)
        made, midnight = Made(), entries[0].hour_number // 24 * 24
        for hour in source.archive.sealed_hours(source.cluster, midnight, midnight + 23):
            sealed = source.sealed(hour, None)
            for kind in filter(changed.__contains__, source.kinds(sealed)):
                nodes = changed[kind] if "{}" in _FILES[kind] else None
                for node, lines in source.groups(sealed, hour, kind, nodes):
                    name = _file_name(kind, node)
                    with (scratch / name).open("ab") as file:
                        file.writelines(as_sonar_writes(kind, line) + b"\n" for line in sorted(lines, key=seconds_of))
                    made.files[f"{source.cluster}/{entries[0].hour[:10]}/{name}"] = scratch / name
                    made.records += len(lines)
        return made
