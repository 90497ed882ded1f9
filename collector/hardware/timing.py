"""How the time of a fault is compared with the times of a job. They come from different clocks."""

#: How far outside a job's run a fault can be dated and still count, if it is known to have hit that job.
#: `status` warns of a node's clock that is off by more.
CLOCK_ERROR_SECONDS = 30
#: The same for any other fault, after the job's end. Schedulers round the end down to a whole second, and the agent
#: rounds the node's boot time, from which it dates the kernel's lines.
ROUNDING_SECONDS = 2


def is_during_run(fault_seconds: float, start: float, end: float) -> bool:
    """Return whether a fault happened during a run, judged by its time alone."""
    return start <= fault_seconds < end + ROUNDING_SECONDS
