"""Sonar's `sample` record of this machine."""

import os
import time
from datetime import datetime

from collector.config.schema import Processes
from collector.node.attribution import attribute
from collector.node.grouping import sample_jobs
from collector.node.machine import Machine
from collector.node.processes import LEAST_SECONDS, ProcessTable
from collector.node.system import read_system
from spool.records.sonar import EPOCH_BASE, SampleAttributes


class ProcessSampler:
    def __init__(self, machine: Machine, config: Processes) -> None:
        self._machine = machine
        self._config = config
        self._table = ProcessTable(machine)

    def sample(self, when: datetime, cluster: str, node: str) -> SampleAttributes:
        """`cpu_util` covers the time since the last sample. The first one waits a moment to measure it."""
        if not self._table.processes:
            self._table.scan()
            time.sleep(LEAST_SECONDS + 0.1)
        processes = self._table.scan()
        attribute(processes, [], {0, os.geteuid()})
        system, boot = read_system(self._machine)
        jobs = sample_jobs(processes, {}, max(boot - EPOCH_BASE, 1), self._config)
        return SampleAttributes(when, cluster, node, system, jobs)
