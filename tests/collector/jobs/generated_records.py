"""Made-up samples and scheduler records, whose totals are known."""

import random

from tests.support import T0, envelope, iso, line_of

GIB = 1 << 20


def process(pid, cpu, memory=1000, ppid=1, cmd="a.out", **more):
    return {"pid": pid, "ppid": ppid, "cmd": cmd, "cpu_time": int(cpu), "resident_memory": int(memory)} | more


def sample(node, seconds, jobs, boot=T0 - 86400, epoch=0, **system):
    """`jobs` has the processes by job id."""
    listed = [{"job": job, "user": "ann", "epoch": epoch, "processes": found} for job, found in jobs.items()]
    return line_of(envelope("sample", T0 + seconds, node=node, jobs=listed, system={"boot": iso(boot)} | system))


def steady(node, job, start, end, cores=1.0, memory=GIB, skip=(), gpu=None):
    """A sample each minute after `start`, up to `end`, but at the times in `skip`."""
    for time in range(start + 60, end + 1, 60):
        uses = {"gpus": [{"uuid": f"{node}-{n}", "gpu_util": load} for n, load in enumerate(gpu)]} if gpu else {}
        cards = {} if gpu is None else {"gpus": [{"uuid": f"{node}-0"}]}
        if time not in skip:
            found = [process(9, cores * (time - start), memory, cpu_util=100 * cores, **uses)]
            yield sample(node, time, {job: found} if job else {}, **cards)


def attempt(job, start, end, hosts="c1", had="cpu=4,mem=2G", cpu=None, wait=30, **more):
    times = {"submit_time": iso(T0 + start - wait), "start_time": iso(T0 + start), "end_time": end and iso(T0 + end)}
    events = [
        {"time": time, "event": name}
        for name, time in zip(("SUBMITTED", "RUNNING", "ENDED"), times.values(), strict=True)
        if time
    ]
    fields = {"id": f"{job}-{start}", "source": "slurm", "job_id": str(job), "attempt": 1, "name": "run", "user": "ann"}
    fields |= {"account": "bio", "site": "normal", "hosts": [hosts], "allocated_resources": had, "events": events}
    fields |= {"outcome": "succeeded" if end else "running", "state": "COMPLETED" if end else "RUNNING"}
    fields |= {"user_cpu_seconds": cpu, "run_seconds": end and end - start}
    return line_of(envelope("lifecycle", T0 + (end or start), producer="jobspool", **(fields | times | more)))


def take(jobspool, *lines):
    jobspool("import", "-", input=b"\n".join(lines))


def busy_cluster(nodes, hours, seed=1):
    """Jobs of many kinds on nodes of 32 cores, an outage of all samples, and a node that is down for a while."""
    rng, end = random.Random(seed), hours * 3600
    outage, down = range(int(end * 0.7), int(end * 0.74)), range(int(end * 0.3), int(end * 0.5))
    states, number = {time: {} for time in range(0, end, 300)}, 1000
    for first in range(0, nodes, 4):
        names, time, counters = [f"c{n + 1}" for n in range(first, min(first + 4, nodes))], 0, 0
        while time < end:
            number, idle, length = number + 1, 60 * rng.randint(1, 40), 60 * rng.randint(30, 240)
            start, stop = time + idle, time + idle + length
            cores, memory = rng.choice((1, 14, 28, 30, 31, 31)), rng.uniform(2, 50) * GIB
            user = rng.choice(("ann", "bo", "cy", "di"))
            more = {
                "user": user,
                "account": "bio" if user < "c" else "phys",
                "name": rng.choice(("md", "align", "cfd")),
            }
            more |= {"wait": int(rng.expovariate(1 / 1500)), "time_limit_minutes": 300}
            hosts, had = f"c[{names[0][1:]}-{names[-1][1:]}]", f"cpu={32 * len(names)},mem={64 * len(names)}G"
            if start < end:
                yield attempt(number, start, stop if stop <= end else None, hosts, had, **more)
            used = dict.fromkeys(names, 0)
            for now in range(time + 60, min(stop, end - 1) + 1, 60):
                running = now > start
                counters += running * cores * 60
                for name in names:
                    is_down = name == "c2" and now in down
                    used[name] += (
                        running * cores * rng.uniform(57, 60) * (0.3 if name == names[-1] and cores == 14 else 1)
                    )
                    size = memory * min(0.2 + (now - start) / 1800, rng.uniform(0.95, 1))
                    jobs = {number: [process(9, used[name], size, cpu_util=100 * cores)]} if running else {}
                    states.get(now, {})[name] = "DOWN" if is_down else "ALLOCATED" if running else "IDLE"
                    if now not in outage and not is_down:
                        yield sample(name, now, jobs, cpus=[counters // 32] * 32)
            time = stop
    for now, known in states.items():
        groups = [{"names": [name], "states": [state]} for name, state in known.items()]
        if groups and now not in outage:
            yield line_of(envelope("cluster", T0 + now, slurm=True, nodes=groups))


def own_record(kind, seconds, /, **attributes):
    return line_of(envelope(kind, T0 + seconds, producer="jobspool", **attributes))


def cgroup(node, seconds, job, **reading):
    return own_record("cgroup", seconds, node=node, cgroup_version=2, jobs=[{"job_id": job} | reading])


def steady_cgroup(node, job, start, end, cores=1.0, memory=GIB, skip=(), **rates):
    """A reading each minute after `start`, up to `end`. `rates` are counters, each with its gain in a second."""
    for time in range(start + 60, end + 1, 60):
        if time not in skip:
            counters = {name: rate * (time - start) for name, rate in rates.items()}
            yield cgroup(node, time, job, cpu_seconds=cores * (time - start), memory_kb=memory, **counters)


def slurm_nodes(seconds, names, **capacity):
    return own_record("nodes", seconds, groups=[{"names": [names], "states": ["MIXED"]} | capacity])


def period(start, end, had, hosts="c1", **more):
    return (
        {"start_time": iso(T0 + start), "end_time": end and iso(T0 + end), "hosts": [hosts]}
        | {"allocated_resources": had}
        | more
    )


def step(name, start=0, end=600, **more):
    return {"step": name, "start_time": iso(T0 + start), "end_time": iso(T0 + end), "tasks": 1} | more


def report(jobspool, job, *lines):
    """Import the lines and return the job's row, with its advice by kind. `jobs` must agree with it."""
    if lines:
        take(jobspool, *lines)
    (row,) = jobspool.rows("job", job)
    (listed,) = (listed for listed in jobspool.rows("jobs") if listed["job_id"] == row["job_id"])
    assert listed == {name: row[name] for name in listed}
    return row | {"advice": {advice["kind"]: advice["text"] for advice in row["advice"]}}


def hours(row, resource):
    """The hours held, used, wasted and unmeasured."""
    return [row[f"{part}{resource}_hours"] or 0 for part in ("", "used_", "wasted_", "unmeasured_")]
