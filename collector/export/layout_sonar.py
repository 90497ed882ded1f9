"""Sonar's directory tree with Sonar's own conventions, for Jobanalyzer. It has one file a day for each node."""

from pathlib import Path

from collector.export.layout import Made, Source, hour_number
from spool.archive import tree
from spool.archive.manifest import JournalEntry
from spool.records.conventions import as_sonar_writes
from spool.records.decode import seconds_of

_FILES = {
    "sample": "0+sample-{}.json",
    "sysinfo": "0+sysinfo-{}.json",
    "jobs": "0+job-slurm.json",
    "cluster": "0+cluzter-slurm.json",
}


class SonarLayout:
    span_hours = 24

    def make(self, source: Source, entries: list[JournalEntry], scratch: Path) -> Made:
        """The whole day anew, within the export's range of time."""
        made, midnight = Made(), hour_number(entries[0]) // 24 * 24
        first, last = max(midnight, source.hours.start), min(midnight + 24, source.hours.stop) - 1
        for hour in tree.hours(source.archive, source.cluster, first, last):
            sealed = source.sealed(hour, None)
            for kind in filter(_FILES.__contains__, source.kinds(sealed)):
                for node, lines in source.groups(sealed, hour, kind):
                    name = _FILES[kind].format(node)
                    with (scratch / name).open("ab") as file:
                        file.writelines(as_sonar_writes(kind, line) + b"\n" for line in sorted(lines, key=seconds_of))
                    made.files[f"{source.cluster}/{entries[0].hour[:10]}/{name}"] = scratch / name
                    made.records += len(lines)
        return made
