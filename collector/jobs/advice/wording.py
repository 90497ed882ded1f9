"""One piece of advice, and each scheduler's words for requesting resources."""

from typing import NamedTuple

from msgspec import Struct

from collector.jobs.runs import CONDOR_SOURCES, JobAttempt

SITE_FAULT = "This was the site's fault, not the job's."


class Advice(Struct):
    kind: str
    text: str


class RequestWords(NamedTuple):
    """Each `{}` stands for an amount."""

    one_cpu: str
    cpus: str
    memory: str
    more_memory: str
    gpus: str
    no_gpu: str


_SLURM = RequestWords(
    one_cpu="Request --ntasks=1 --cpus-per-task=1",
    # The number of tasks is not known, so the advice cannot give a value for --cpus-per-task.
    cpus="Request about {} in total, with a lower --cpus-per-task or --ntasks",
    memory="Request --mem={}",
    more_memory="Request more with --mem or --mem-per-cpu",
    gpus="Request --gpus={}",
    no_gpu="remove --gpus or --gres",
)
_CONDOR = RequestWords(
    one_cpu="Set request_cpus = 1",
    cpus="Request about {} with request_cpus",
    memory="Set request_memory = {}",
    more_memory="Request more with request_memory",
    gpus="Set request_gpus = {}",
    no_gpu="remove request_gpus",
)


def request_words(run: JobAttempt) -> RequestWords:
    return _CONDOR if run.source in CONDOR_SOURCES else _SLURM
