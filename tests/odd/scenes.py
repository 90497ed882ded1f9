"""Ordinary records of every type, which the odd ones are made from and placed beside."""

import json
from dataclasses import dataclass

import msgspec

from collector.queue.elements import Element
from collector.queue.engine import summarise
from collector.summaries.summariser import Summariser
from spool.records.decode import decode
from spool.records.kinds import ERROR, MODELS
from spool.records.times import hour_of, moment
from tests.odd.extremes import UNKNOWN
from tests.support import envelope, iso, line_of

RUN_SECONDS = 240
_SAMPLE_SECONDS = range(0, RUN_SECONDS + 1, 60)
_RESOURCES = "cpu=4,mem=2G,node=2,gres/gpu=2"


@dataclass(frozen=True)
class Scene:
    """Two nodes and the jobs that run on them, each job known from another kind of record.

    Every Slurm job keeps one core of each node busy.
    """

    number: int
    start: int
    #: Whether the jobs' ends are recorded.
    ended: bool = True

    @property
    def user(self):
        return f"user{self.number}"

    @property
    def nodes(self):
        return [f"s{self.number}n1", f"s{self.number}n2"]

    @property
    def slurm_jobs(self):
        """The ids of the jobs that a lifecycle, polled events with hooks, and Sonar's rows tell of."""
        return [1000 + 10 * self.number + offset for offset in range(3)]

    @property
    def condor_job(self):
        return f"{1003 + 10 * self.number}.0"

    @property
    def queue_time(self):
        return self.start + 3 * self.number

    def records(self):
        """The envelopes by type."""
        node, start = self.nodes[0], self.start
        card = {"uuid": "gpu0", "address": "00000000:3B:00.0"}
        fault = {"kind": "xid", "severity": "fatal", "component": "0000:3b:00", "message": "fell off the bus"}
        groups = [{"names": [self._hosts], "states": ["MIXED"]}, {"names": ["spare"], "states": ["DOWN"]}]
        error = {"time": iso(start), "cluster": "lab", "node": node, "detail": "no luck"}
        return {
            "sample": [self._sample(name, seconds) for name in self.nodes for seconds in _SAMPLE_SECONDS],
            "sysinfo": [envelope("sysinfo", start, node=node, cards=[card])],
            "jobs": [self._rows()],
            "cluster": [envelope("cluster", start + 3 * self.number, slurm=True, nodes=groups)],
            "heartbeat": self._heartbeats(),
            "metrics": [self._port(seconds) for seconds in (0, 60, 120)],
            "hook": self._hooks(),
            "event": [*self._polled_events(), *self._log_events()],
            "lifecycle": [self._lifecycle()],
            "queue": [self._queue()],
            "hardware": [self._own("hardware", 90, node=node, raw=f"Xid on {node}", log="kmsg", **fault)],
            "sensor": [self._link(seconds) for seconds in (0, 60, 120)],
            "cgroup": [self._cgroups(name, seconds) for name in self.nodes for seconds in _SAMPLE_SECONDS],
            "gpu": [self._gpus(name, seconds) for name in self.nodes for seconds in _SAMPLE_SECONDS],
            "nodes": [self._node_groups()],
            "usage": [self._usage()],
            "mail": [self._own("mail", RUN_SECONDS, job_id=str(self.slurm_jobs[0]), user=self.user, mail_type="Ended")],
            "notice": [self._own("notice", RUN_SECONDS, kind="job", outcome="sent", keys=["a"], user=self.user)],
            UNKNOWN: [self._own(UNKNOWN, 0, node=node, rain=True)],
            ERROR: [{"meta": {"producer": "sonar"}, "errors": [error]}],
        }

    @property
    def _hosts(self):
        return f"s{self.number}n[1-2]"

    @property
    def _state(self):
        return "COMPLETED" if self.ended else "RUNNING"

    @property
    def _times(self):
        times = {"submit_time": iso(self.start - 30), "start_time": iso(self.start)}
        return times | ({"end_time": iso(self.start + RUN_SECONDS)} if self.ended else {})

    def _own(self, kind, seconds, /, **attributes):
        return envelope(kind, self.start + seconds, "0.1.0", "jobspool", **attributes)

    def _sample(self, node, seconds):
        process = {"ppid": 1, "cmd": "a.out", "cpu_time": seconds, "cpu_util": 100, "resident_memory": 1000}
        process["gpus"] = [{"uuid": "gpu0", "gpu_util": 50}]
        jobs = [{"job": job, "user": self.user, "processes": [process | {"pid": job}]} for job in self.slurm_jobs]
        system = {"boot": iso(self.start - 9999), "cpus": [seconds] * 3, "gpus": [{"uuid": "gpu0", "ce_util": 50}]}
        return envelope("sample", self.start + seconds, node=node, jobs=jobs, system=system)

    def _cgroups(self, node, seconds):
        """The same CPU time and memory as in the samples."""
        usage = {"cpu_seconds": seconds, "memory_kb": 1000, "cache_kb": 0, "charged_kb": 1000, "peak_charged_kb": 1000}
        usage |= {"limit_kb": 1 << 20, "oom_kills": 0, "limit_ooms": 0, "cpuset": "0-1", "cpu_stall_seconds": 0}
        jobs = [{"job_id": job, **usage} for job in self.slurm_jobs]
        return self._own("cgroup", seconds, node=node, cgroup_version=2, jobs=jobs)

    def _gpus(self, node, seconds):
        """A whole GPU that the jobs use, and a MIG instance whose load cannot be read."""
        jobs = [{"job_id": job, "util_percent": 50, "memory_kb": 100} for job in self.slurm_jobs]
        whole = {"index": 0, "uuid": "gpu0", "share": 1, "util_percent": 50, "total_memory_kb": 1000, "jobs": jobs}
        instance = {"index": 1, "uuid": "mig0", "mig": True, "mig_profile": "1g.5gb", "share": 1 / 7}
        instance |= {"jobs": [{"job_id": self.slurm_jobs[0], "memory_kb": 100}], "problem": "not supported"}
        return self._own("gpu", seconds, node=node, devices=[whole, instance])

    def _usage(self):
        """The summary of the first node. Its counts make it up to date, unless the node gets an odd reading."""
        node = self.nodes[0]

        def typed(kind, make):
            return [decode(line_of(make(node, seconds)), MODELS[kind]) for seconds in _SAMPLE_SECONDS]

        summariser = Summariser("lab", node, hour_of(self.start))
        summariser.add_samples(typed("sample", self._sample), typed("gpu", self._gpus))
        summariser.add_cgroups(typed("cgroup", self._cgroups))
        attributes = json.loads(msgspec.json.encode(summariser.summary()))
        inputs = {"heartbeat": 1, "metrics": 3, "sensor": 3} | dict.fromkeys(("sample", "gpu", "cgroup"), 5)
        meter = {"source": "rapl", "name": "energy", "unit": "J", "first": 0, "last": 9, "joules": [0, 9]}
        meter |= {"start": 0, "ends": [0, 60], "readings": [1, 1]}
        counts = {"revision": sum(inputs.values()), "inputs": inputs, "earlier_inputs": {}}
        return self._own("usage", 0, **attributes | counts | {"energy": [meter]})

    def _node_groups(self):
        capacity = {"cpus": 8, "threads_per_core": 1, "memory_kb": 8 << 20, "gres": "gpu:a100:1(S:0),shard:a100:4(S:0)"}
        working = {"names": [self._hosts], "states": ["MIXED"], **capacity}
        down = {"names": ["spare"], "states": ["DOWN"], "reason": "fan", "reason_user": "root"}
        down["reason_time"] = iso(self.start - 9999)
        return self._own("nodes", 3 * self.number, groups=[working, down])

    def _rows(self):
        row = {"job_id": self.slurm_jobs[2], "job_state": self._state, "user_name": self.user, **self._times}
        row |= {"account": "bio", "partition": "normal", "nodes": [self._hosts], "allocated_resources": _RESOURCES}
        row |= {"time_limit": 602, "requested_node_count": 2, "requested_memory_per_node": 1000}
        row["sacct"] = {"UserCPU": 2 * RUN_SECONDS, "MaxRSS": 1000}
        return envelope("jobs", self.start + RUN_SECONDS, slurm_jobs=[row, row | {"job_step": "0"}])

    def _heartbeats(self):
        source = {"ok": True, "interval_seconds": 60, "seconds": 0.5}
        failed = source | {"name": "sacct", "ok": False, "problems": ["sacct did not answer"]}
        lost = {"type": "sample", "records": 1, "first": iso(self.start + 10), "last": iso(self.start + 20)}
        return [
            self._own("heartbeat", 120, node=self.nodes[0], role="agent", sources=[source | {"name": "sample"}]),
            self._own("heartbeat", 120, node=self.nodes[1], role="outbox", dropped=[lost]),
            self._own("heartbeat", 120, node="head", role="collector", sources=[source | {"name": "squeue"}, failed]),
        ]

    def _port(self, seconds):
        values = {"symbol_error#mlx5_0/1": seconds, "rate#mlx5_0/1": 1e9, "port_rcv_data#mlx5_0/1": 1000 * seconds}
        jobs = self.slurm_jobs
        return self._own("metrics", seconds, node=self.nodes[0], sampler="infiniband", jobs=jobs, values=values)

    def _link(self, seconds):
        values = {"bit_rate": 1e9, "seconds_since_clear": 100 + seconds, "raw_errors": seconds, "raw_ber": 1e-9}
        readings = [{"name": name, "value": value, "component": "mlx5_1"} for name, value in values.items()]
        return self._own("sensor", seconds, node=self.nodes[0], source="mlxlink", readings=readings)

    def _hooks(self):
        job = {"job_id": str(self.slurm_jobs[1]), "restart_count": 0, "nodes": self._hosts, "gpus": [0]}
        hooks = {"prolog": 0, "epilog": RUN_SECONDS} if self.ended else {"prolog": 0}
        return [self._own("hook", at, node=self.nodes[0], hook=name, **job) for name, at in hooks.items()]

    def _event(self, seconds, source, job_id, raw, **more):
        log = f"{source}{self.number}"
        return self._own("event", seconds, source=source, job_id=job_id, raw=raw, log=log, position=seconds, **more)

    def _polled_events(self):
        job = {"job_id": self.slurm_jobs[1], "submit": self.start - 30, "start": self.start, "state": self._state}
        job |= {"user": self.user, "nodes": self._hosts, "allocated_resources": _RESOURCES, "accounted": True}
        if self.ended:
            job |= {"end": self.start + RUN_SECONDS, "user_cpu_seconds": 2 * RUN_SECONDS}
        return [
            self._event(RUN_SECONDS, "slurm", str(job["job_id"]), f"step {step}", job=job | {"step": step})
            for step in ("", "0")
        ]

    def _log_events(self):
        """A DAG node's job, as both `jobstate.log` and the event log tell of it."""
        job, directory = self.condor_job, f"/dag{self.number}"
        course = [(0, "SUBMIT", 0), (60, "EXECUTE", 1)]
        if self.ended:
            course.append((RUN_SECONDS, "JOB_TERMINATED", 5))
        events = []
        for seconds, name, number in course:
            line = f"{self.start + seconds} A {name} {job} local - 1"
            events.append(self._event(seconds, "jobstate", job, line, name="A", workflow=directory))
            ad = {"EventTypeNumber": number, "EventTime": iso(self.start + seconds), "DAGNodeName": "A"}
            ad["ReturnValue"] = 0
            events.append(self._event(seconds, "condor", job, json.dumps(ad), name="A", workflow=f"{directory}/a.log"))
        return events

    def _lifecycle(self):
        job = {"id": f"attempt{self.number}", "source": "slurm", "job_id": str(self.slurm_jobs[0]), "attempt": 1}
        job |= {"user": self.user, "account": "bio", "site": "normal", "state": self._state, **self._times}
        job |= {"hosts": [self._hosts], "allocated_resources": _RESOURCES, "time_limit_minutes": 10}
        job["outcome"] = "succeeded" if self.ended else "running"
        job["steps"] = [{"step": "0", "max_rss_kb": 1000, "ave_rss_kb": 1000, "tasks": 2}]
        job["steps"][0]["tres_usage"] = "gres/gpuutil=100,mem=2000K"
        job["periods"] = self._periods()
        job["hooks"] = [{"node": self.nodes[0], "gpus": [0]}]
        names = ("SUBMITTED", "SUSPENDED", "RUNNING")
        job["events"] = [{"time": iso(self.start - 30 + 10 * n), "event": name} for n, name in enumerate(names)]
        if self.ended:
            job |= {"run_seconds": RUN_SECONDS, "user_cpu_seconds": 2 * RUN_SECONDS}
        return self._own("lifecycle", RUN_SECONDS, **job)

    def _periods(self):
        """Two periods of the same size, so that the job's figures are those of the scene's other jobs."""
        allocation = {"hosts": [self._hosts], "allocated_resources": _RESOURCES}
        middle = iso(self.start + RUN_SECONDS // 2)
        first = {"start_time": iso(self.start), "end_time": middle, **allocation}
        second = {"start_time": middle, "end_time": self._times.get("end_time"), **allocation}
        return [first, second]

    def _queue(self):
        elements = [Element(status, 5, 7, "agent", ("normal",)) for status in ("Available", "Running")]
        attributes = msgspec.to_builtins(summarise(elements, moment(self.queue_time), "lab"))
        attributes["sites"] = [{"name": "normal", "state": "UP", "nodes": 2, "idle_nodes": 0, "running_jobs": 5}]
        return self._own("queue", 0, **attributes)
