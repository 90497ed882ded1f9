"""A wall clock that is set by hand."""

import time


class Clock:
    def __init__(self, now):
        self.now = now
        #: How far the machines' clocks are from the truth.
        self.error = 0

    def __call__(self):
        return float(self.now + self.error)

    def install(self, patch):
        patch.setattr(time, "time", self)
        patch.setattr(time, "time_ns", lambda: int(self() * 1e9))
