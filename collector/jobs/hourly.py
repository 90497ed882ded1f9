"""What an attempt's readings counted in each hour. It tells which part of its usage belongs to a range of time."""

from collections.abc import Iterator

from msgspec import Struct

from spool.records.times import DAY, HOUR, hour_of

#: Readings that are further apart than this come from a clock that was wrong.
_LONGEST_RANGE_SECONDS = 400 * DAY


class Counted(Struct, array_like=True, gc=False):
    """What one kind of record shows of an attempt in some time, added up over its nodes."""

    cpu_seconds: float = 0
    #: The time for which `cpu_seconds` was counted.
    cpu_read_seconds: float = 0
    gpu_seconds: float = 0
    gpu_read_seconds: float = 0
    peak_memory_kb: int = 0
    readings: float = 0

    def times(self, share: float) -> "Counted":
        """Return a share of the counts. The peak stays as it is."""
        return Counted(
            cpu_seconds=share * self.cpu_seconds,
            cpu_read_seconds=share * self.cpu_read_seconds,
            gpu_seconds=share * self.gpu_seconds,
            gpu_read_seconds=share * self.gpu_read_seconds,
            peak_memory_kb=self.peak_memory_kb,
            readings=share * self.readings,
        )


class HourlyCounts(Struct, array_like=True):
    by_hour: dict[int, Counted] = {}

    def at(self, hour: int) -> Counted:
        counted = self.by_hour.get(hour)
        if counted is None:
            counted = self.by_hour[hour] = Counted()
        return counted

    def add_cpu(self, start: float, end: float, cpu_seconds: float) -> None:
        for counted, share in self._shares(start, end):
            counted.cpu_seconds += share * cpu_seconds
            counted.cpu_read_seconds += share * (end - start)

    def add_gpu(self, start: float, end: float, gpu_seconds: float) -> None:
        for counted, share in self._shares(start, end):
            counted.gpu_seconds += share * gpu_seconds
            counted.gpu_read_seconds += share * (end - start)

    def _shares(self, start: float, end: float) -> Iterator[tuple[Counted, float]]:
        """Yield each hour that a range of time touches, with its share of the range."""
        if not 0 < end - start <= _LONGEST_RANGE_SECONDS or hour_of(start) == hour_of(end):
            yield self.at(hour_of(end)), 1
            return
        for hour in range(hour_of(start), hour_of(end) + 1):
            if seconds := min(end, (hour + 1) * HOUR) - max(start, hour * HOUR):
                yield self.at(hour), seconds / (end - start)
