"""Advice on a job's GPUs."""

from collections.abc import Sequence

from collector.formatting import counted, percent
from collector.jobs.advice.wording import Advice, request_words
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.figures import SAMPLES
from collector.jobs.job_figures import ENOUGH_COVERAGE
from collector.jobs.pressure import IDLE
from collector.jobs.stats import JobStats

_LOW_GPU_EFFICIENCY = 0.3


def is_gpu_well_measured(calculator: EfficiencyCalculator, job: JobStats) -> bool:
    if job.gpu_source != SAMPLES:  # Slurm's own figure is a peak
        return job.source != "slurm" and job.gpu_coverage >= ENOUGH_COVERAGE
    return job.gpu_coverage >= ENOUGH_COVERAGE and calculator.has_enough_readings


def gpu_advice(calculator: EfficiencyCalculator, job: JobStats, similar: Sequence[JobStats]) -> Advice | None:
    run = calculator.run
    if job.gpu_efficiency is None or not is_gpu_well_measured(calculator, job):
        return None
    words = request_words(run)
    gpus = job.gpus or 0
    held = "its share of a GPU" if run.allocated.gpu_shares else counted(gpus, "GPU")
    use = f"GPU utilisation was {percent(job.gpu_efficiency)} on {held}."
    if job.unused_gpus and job.unused_gpus < gpus:
        used = gpus - job.unused_gpus
        text = f"The job used only {used} of {gpus} GPUs."
        if run.requested.gpus and run.requested.gpus <= used:
            return Advice("idle_gpu", f"{text} It requested {run.requested.gpus}. Check whether it needs --exclusive.")
        for row in similar:
            if row.gpus and row.unused_gpus is not None and (used_by_other := row.gpus - row.unused_gpus) > used:
                return Advice("idle_gpu", f"{text} Job {row.full_id} of the same name used {used_by_other}.")
        # --gpus counts for the whole job, and Slurm needs at least one GPU for each node.
        fewer_nodes = " and fewer --nodes" if used < len(calculator.nodes) else ""
        return Advice("idle_gpu", f"{text} {words.gpus.format(used)}{fewer_nodes}.")
    if job.gpu_efficiency < IDLE:
        if run.tres_has_gpus and run.requested.cpus and not run.requested.has_gpus:
            return Advice("idle_gpu", f"{use} It did not request any. Use nodes that have none, or share the node.")
        return Advice("idle_gpu", f"{use} Check that the program finds the GPU, or {words.no_gpu}.")
    if job.gpu_efficiency < _LOW_GPU_EFFICIENCY and not run.allocated.gpu_shares:
        return Advice("low_gpu", f"{use} The GPU may be waiting for data or for the CPU.")
    return None
