"""One job's energy and carbon as text, for the terminal and for its HTML page alike."""

from collector.formatting import amount, percent
from collector.jobs.energy import scopes
from collector.jobs.job import Job
from collector.jobs.stats import JobStats

HEADING = "Energy"
#: The seconds before the first reading and after the last are not worth a sentence.
_FULL_COVERAGE = 0.99

_LABELS = {
    scopes.MEASURED: "measured on nodes that the job had to itself",
    scopes.APPORTIONED: "apportioned from its nodes' meters (GPUs as held, the rest by CPU time and memory)",
    scopes.ESTIMATED: "estimated from configured watts",
}


def energy_lines(job: Job) -> list[str]:
    """Return sentences about the job's energy. There are none if its nodes have no meters and nothing is estimated."""
    stats, figure = job.stats, job.calculator.energy
    lines = []
    if stats.energy_kwh is not None and stats.energy_scope:
        lines += [_total(stats, stats.energy_kwh), scopes.scope_sentence(stats.energy_scope)]
        if stats.energy_coverage < _FULL_COVERAGE:
            lines.append(
                f"It covers {percent(stats.energy_coverage)} of the job's time on its nodes. The rest is unknown."
            )
        if stats.facility_energy_kwh is not None and figure.config.pue > 1:
            facility = _energy(stats.facility_energy_kwh)
            lines.append(f"With the data centre's overhead (PUE {figure.config.pue:g}), that is {facility}.")
        if stats.co2_kg is not None:
            carbon = f"{amount(stats.co2_kg)} kg" if stats.co2_kg >= 1 else f"{amount(1000 * stats.co2_kg)} g"
            lines.append(f"That caused {carbon} of CO2, at {figure.config.carbon_grams_per_kwh:g} g per kWh.")
    if figure.slurm_problem:
        lines.append(f"The energy that Slurm reports is not used, because {figure.slurm_problem}.")
    return lines


def _total(stats: JobStats, total_kwh: float) -> str:
    all_kwh = stats.measured_energy_kwh, stats.apportioned_energy_kwh, stats.estimated_energy_kwh
    parts = [(kwh, label) for kwh, label in zip(all_kwh, _LABELS.values(), strict=True) if kwh]
    if len(parts) < 2:
        return f"{_energy(total_kwh)}, {_LABELS[stats.energy_source or scopes.APPORTIONED]}."
    return f"{_energy(total_kwh)}: " + ", and ".join(f"{_energy(kwh)} {label}" for kwh, label in parts) + "."


def _energy(kwh: float) -> str:
    return f"{amount(kwh)} kWh" if kwh >= 1 else f"{amount(1000 * kwh)} Wh"
