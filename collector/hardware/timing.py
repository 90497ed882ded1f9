"""How the time of a fault is compared with the times of a job. They come from different clocks."""

#: How long after a job's end a fault can be dated and still count. Schedulers round the end down to a whole second,
#: and the agent rounds the node's boot time, from which it dates the kernel's lines.
#: A fault that is known to have hit the job has the wider margin of `MAX_CLOCK_OFFSET_SECONDS`.
ROUNDING_SECONDS = 2


def is_during_run(fault_seconds: float, start: float, end: float) -> bool:
    """Return whether a fault happened during a run, judged by its time alone."""
    return start <= fault_seconds < end + ROUNDING_SECONDS
