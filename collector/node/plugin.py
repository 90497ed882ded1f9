"""The public interface for sampler plugins. `docs/samplers.md` has an example."""

import builtins
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar

Value = int | float | str
Values = Mapping[str, Value | None]


@dataclass(frozen=True)
class Metric:
    """The declaration of one metric that a sampler reports."""

    name: str
    type: builtins.type[Value] = int
    unit: str = ""
    #: Whether the value only increases, until a reboot.
    counter: bool = False


class Sampler:
    """The base class of a sampler plugin.

    The agent creates an instance and calls `configure`. At each scheduled time it calls `sample` and then `metrics`.
    At the end it calls `release`. All calls are made on one thread, which belongs to this sampler. After an
    exception, the agent releases the instance and creates a new one.
    """

    #: The config keys that the sampler accepts, with their defaults. A default of None makes the key required.
    options: ClassVar[Mapping[str, str | None]] = {}

    def configure(self, options: Mapping[str, str]) -> None:
        """Receive a value for every key of the class's `options`. Raise ValueError for an invalid value."""

    def metrics(self) -> Iterable[Metric]:
        """Return the declarations of the metrics. This is called after each sample, so they may change."""
        raise NotImplementedError

    def sample(self) -> Values:
        """Return the current values, with the keys `metric` or `metric#device`. Omit an unknown value, or use None."""
        raise NotImplementedError

    def release(self) -> None:
        """Free the resources that `configure` acquired."""
