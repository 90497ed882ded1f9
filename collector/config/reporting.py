"""The config's tables for usage reports."""

from datetime import date
from typing import Annotated

from msgspec import Meta

from collector.config.section import Section, about

_Price = Annotated[float, Meta(ge=0, le=1e12)]
_Count = Annotated[int, Meta(ge=0, le=10**9)]
_Watts = Annotated[float, Meta(gt=0, le=100_000)]


class Prices(Section, frozen=True):
    """The prices from which `jobspool usage` computes a cost. The cost is the sum for all prices that are set."""

    currency: Annotated[str | None, about("The name of the currency, for pages.", '"EUR"')] = None
    core_hour: Annotated[_Price | None, about("The price of an allocated CPU for an hour.", "0.01")] = None
    gpu_hour: Annotated[_Price | None, about("The price of an allocated GPU for an hour.", "0.8")] = None
    node_hour: Annotated[_Price | None, about("The price of a node for an hour, even if it is shared.", "0.5")] = None
    billing_hour: Annotated[
        _Price | None, about("The price of one unit of Slurm's `billing` resource for an hour.", "0.01")
    ] = None
    kwh: Annotated[_Price | None, about("The price of a kilowatt-hour of energy, after applying the PUE.", "0.25")] = (
        None
    )


class StatedCapacity(Section, frozen=True):
    cores: Annotated[_Count, about("The number of CPUs, as Slurm counts them.", "4096")]
    gpus: Annotated[_Count, about("The number of GPUs.")] = 0
    cluster: Annotated[str | None, about("The cluster. If unset, it applies to every cluster.", '"fox.example"')] = None
    since: Annotated[
        date | None, about("The day from which it applies, until a later entry does. If unset, always.", "2019-06-01")
    ] = None


class Energy(Section, frozen=True):
    """How the energy and the carbon of jobs are computed. See docs/energy.md."""

    pue: Annotated[
        float,
        Meta(ge=1, le=10),
        about("The power usage effectiveness: the data centre's energy divided by that of its computers."),
    ] = 1.0
    carbon_grams_per_kwh: Annotated[
        Annotated[float, Meta(ge=0, le=10_000)] | None,
        about("The grams of CO2 that a kilowatt-hour of your electricity causes. If unset, carbon is unknown.", "250"),
    ] = None
    watts_per_core: Annotated[
        _Watts | None, about("The power of an allocated CPU, for estimates where nothing was measured.", "6")
    ] = None
    watts_per_gpu: Annotated[_Watts | None, about("The same for an allocated GPU.", "300")] = None
    watts_per_gb: Annotated[_Watts | None, about("The same for a GiB of allocated memory.", "0.37")] = None
    node_meters: Annotated[
        tuple[str, ...],
        about(
            "The names of the sensors or metrics that add up to a whole node's power, if they are not recognised.",
            '["PSU1 AC In", "PSU2 AC In"]',
        ),
    ] = ()

    @property
    def has_watts(self) -> bool:
        return bool(self.watts_per_core or self.watts_per_gpu or self.watts_per_gb)
