"""The codes that say how a figure of energy was found, and what it includes."""

from collections.abc import Collection

#: The values of `energy_source`.
MEASURED, APPORTIONED, ESTIMATED = "measured", "apportioned", "estimated"
#: The values of `energy_scope`.
NODE, CPU, CPU_AND_GPU, GPU, SLURM, ALLOCATION, MIXED = "node", "cpu", "cpu_gpu", "gpu", "slurm", "allocation", "mixed"

_SENTENCES = {
    NODE: "The meters cover whole nodes, with their GPUs. Network switches and shared storage are left out.",
    CPU: (
        "The meters (RAPL) cover only processors, and on some nodes memory. "
        "GPUs, disks, network cards, fans and power supplies are left out, so the nodes used more."
    ),
    CPU_AND_GPU: (
        "The meters cover only processors (RAPL), GPUs, and on some nodes memory. "
        "Disks, network cards, fans and power supplies are left out, so the nodes used more."
    ),
    GPU: "The meters cover only GPUs. Processors, memory and the rest of the nodes are left out.",
    SLURM: (
        "The figure is Slurm's, and covers what its AcctGatherEnergyType measures. "
        "With rapl or gpu, the rest of the nodes is left out."
    ),
    ALLOCATION: (
        "The figure is the allocation times the configured watts, whatever the load was. "
        "Resources without configured watts are left out."
    ),
    MIXED: "The figure combines meters or estimates that cover different parts of the nodes, so some may be left out.",
}

#: The same in a few words, for a total of jobs with different scopes.
_PHRASES = {
    NODE: "whole nodes",
    CPU_AND_GPU: "only processors, GPUs and some memory",
    CPU: "only processors and some memory",
    GPU: "only GPUs",
    SLURM: "what Slurm's AcctGatherEnergyType measures",
    ALLOCATION: "only what has configured watts",
    MIXED: "a mix of different parts",
}


def scopes_sentence(scopes: Collection[str]) -> str:
    """Return what a total of figures with one or more scopes includes and leaves out."""
    if len(scopes) == 1:
        return scope_sentence(*scopes)
    covered = "; ".join(phrase for scope, phrase in _PHRASES.items() if scope in scopes)
    return f"What is counted differs by job: {covered}. So the cluster used more."


def scope_sentence(scope: str) -> str:
    """Return what a figure with this `energy_scope` includes and leaves out."""
    return _SENTENCES[scope]
