"""Every target, by name."""

from tests.fuzz.oracles import TARGETS

__all__ = ["TARGETS"]
