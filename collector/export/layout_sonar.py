"""The `sonar` layout, for Jobanalyzer: Sonar's directory tree and conventions, with daily files for each node."""

from pathlib import Path

from collector.export.layout import LayoutOutput, SelectedRecords
from spool.archive.manifest import JournalEntry
from spool.records.conventions import to_sonar_conventions
from spool.records.decode import seconds_of
from spool.records.names import shortened

_FILE_NAMES = {
    "sample": "0+sample-{}.json",
    "sysinfo": "0+sysinfo-{}.json",
    "jobs": "0+job-slurm.json",
    "cluster": "0+cluzter-slurm.json",
}
#: A file name can have at most 255 bytes, and the temporary name at the destination is 11 bytes longer.
_MAX_FILE_NAME_BYTES = 244


def _file_name(kind: str, node: str) -> str:
    max_node_bytes = _MAX_FILE_NAME_BYTES - len(_FILE_NAMES[kind].format(""))
    return _FILE_NAMES[kind].format(shortened(node, max_node_bytes))


def _changed_nodes(source: SelectedRecords, entries: list[JournalEntry]) -> dict[str, set[str]]:
    """Return the nodes that have new records, by type. A tombstone has no records, so pruning changes no file."""
    changed: dict[str, set[str]] = {}
    for entry in entries:
        sealed = source.sealed(entry.hour_number, entry.commit)
        for kind in sealed.kinds() & _FILE_NAMES.keys():
            changed.setdefault(kind, set()).update(sealed.nodes(kind))
    return changed


class SonarLayout:
    span_hours = 24

    def make(self, source: SelectedRecords, entries: list[JournalEntry], scratch: Path) -> LayoutOutput:
        """Rewrite, for the whole day, each file that these commits add records to."""
        changed = _changed_nodes(source, entries)
        output, midnight = LayoutOutput(), entries[0].hour_number // 24 * 24
        for hour in source.archive.sealed_hours(source.cluster, midnight, midnight + 23):
            sealed = source.sealed(hour, None)
            for kind in filter(changed.__contains__, source.kinds(sealed)):
                nodes = changed[kind] if "{}" in _FILE_NAMES[kind] else None
                for node, lines in source.groups(sealed, hour, kind, nodes):
                    name = _file_name(kind, node)
                    with (scratch / name).open("ab") as file:
                        file.writelines(
                            to_sonar_conventions(kind, line) + b"\n" for line in sorted(lines, key=seconds_of)
                        )
                    output.files[f"{source.cluster}/{entries[0].hour[:10]}/{name}"] = scratch / name
                    output.records += len(lines)
        return output
