"""The interface for sampler plugins. It is public: `docs/samplers.md` has an example."""

import builtins
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar

Value = int | float | str
Values = Mapping[str, Value | None]


@dataclass(frozen=True)
class Metric:
    name: str
    type: builtins.type[Value] = int
    unit: str = ""
    #: Whether it only rises, until a reboot.
    counter: bool = False


class Sampler:
    """Its life is: made, `configure`, then `sample` and `metrics` at each mark, and at last `release`.

    All of that happens on one thread of its own. After an exception it is released, and a new one is made.
    """

    #: The keys that it takes, with their defaults. None makes a key required.
    options: ClassVar[Mapping[str, str | None]] = {}

    def configure(self, options: Mapping[str, str]) -> None:
        """Gets every key of `options`. Raise ValueError for a bad value."""

    def metrics(self) -> Iterable[Metric]:
        """The set. It is asked for after each sample, so it may change."""
        raise NotImplementedError

    def sample(self) -> Values:
        """A value for each metric, or for each `metric#device`. Leave out, or give None for, what is unknown."""
        raise NotImplementedError

    def release(self) -> None:
        """Let go of whatever `configure` took."""
