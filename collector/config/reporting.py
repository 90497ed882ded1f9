"""The config's tables for usage reports."""

from datetime import date
from typing import Annotated

from msgspec import Meta

from collector.config.section import Section, about

_Price = Annotated[float, Meta(ge=0, le=1e12)]
_Count = Annotated[int, Meta(ge=0, le=10**9)]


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
