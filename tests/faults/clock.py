"""A simulated wall clock that the test sets."""

import time


class Clock:
    def __init__(self, now):
        self.now = now
        #: How far the machines' clocks are from the true time.
        self.error = 0

    def __call__(self):
        return float(self.now + self.error)

    def install(self, patch):
        patch.setattr(time, "time", self)
        patch.setattr(time, "time_ns", lambda: int(self() * 1e9))
