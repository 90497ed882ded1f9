import codecs
import gzip
import os
import shutil
import time
from dataclasses import replace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.config.site import Site
from collector.hardware.context import Context
from collector.hardware.fault_record import record_of
from collector.hardware.gather import FaultGatherer, faults_in
from collector.hardware.registers import Decoder
from collector.node.machine import Machine
from collector.node.once import make_node_context
from collector.node.samplers.kernel_log import Kmsg
from collector.publish.delivery import record_id_of
from spool.reader import StoredRecord
from tests.collector.jobs.generated_records import attempt, sample, steady, take
from tests.support import DATA, T0, envelope, iso, line_of, wait_for
from tests.testbed.browser import opened, running_browser

LOG = (DATA / "hardware/kernel_lines_retyped.log").read_text()
LINES = [(float(line[1:13]), line[15:]) for line in LOG.splitlines()]
FAULTS = [
    ("mce", "fatal", "cpu0", 1),
    ("mce", "corrected", "mc1/CPU_SrcID#0_Ha#0_Chan#1_DIMM#0", 262),
    ("edac", "corrected", "mc0/CPU#0Channel#2_DIMM#0", 4),
    ("mce", "corrected", "mc0/mc#0csrow#1channel#0", 1),
    ("aer", "corrected", "0000:00:1c.5", 1),
    ("aer", "corrected", "0000:00:1c.0", 1),
    ("aer", "corrected", "0000:00:1d.3", 1),
]
XID = "NVRM: Xid (PCI:0000:{}:00): 79, pid=7, name=a.out, GPU has fallen off the bus."
KILL = [
    "oom-kill:constraint=CONSTRAINT_MEMCG,oom_memcg=/slurm/uid_5/job_2,task_memcg=/slurm/uid_5/job_2/step_0,task=a,pid=9",
    "Memory cgroup out of memory: Killed process 9 (a (b)) total-vm:900kB, anon-rss:800kB, file-rss:0kB",
]


def brief(rows):
    return [(row["kind"], row["severity"], row["component"], row["count"]) for row in rows]


def syslog(seconds, text, host="c1"):
    return f"{iso(seconds)} {host} kernel: {text}\n"


def stamped(form, seconds):
    return time.strftime(form, time.gmtime(T0 + seconds))


@pytest.mark.parametrize(
    ("prefix", "has_time"),
    [
        (lambda t: "", False),
        (lambda t: f"<3>[{t:12.6f}] ", False),
        (lambda t: f"kern  :err   : [{t:12.6f}] [ T12] ", False),
        (lambda t: f"3,77,{round(t * 1e6)},-;", False),
        (lambda t: f"[{t:12.6f}] c1 kernel: ", False),
        (lambda t: f"c1: [{t:12.6f} <    0.000012>] ", False),
        (lambda t: "[Jun15 15:01] " if t < 200 else "[  +0.000012] ", False),
        (lambda t: stamped("/var/log/kern.log:%b %e %T c1 kern.err kernel:", t) + f"[{t:12.6f}] ", True),
        (lambda t: stamped("%a %F %T +03 c1 kernel: ", t + 3 * 3600), True),
        (lambda t: stamped("[%a %b %e %T %Y] ", t), True),
        (lambda t: stamped("%FT%T,000001+00:00 ", t), True),
        (lambda t: stamped("%b %e %T c1 kernel: ", t) + f"[{t:12.6f}] ", True),
        (lambda t: stamped("%a %F %T UTC c1 kernel: ", t), True),
        (lambda t: stamped("<3>1 %FT%TZ c1.example kernel - - - ", t), True),
        (lambda t: f"{T0 + t:.6f} c1 kernel: ", True),
    ],
)
def test_each_fault_is_one_record_whatever_wrote_the_log(jobspool, tmp_path, prefix, has_time):
    (path := tmp_path / "log").write_text("".join(f"{prefix(t)}{text}\n" for t, text in LINES))
    os.utime(path, (T0 + 900, T0 + 900))
    rows = jobspool.rows("hardware", path, "--timezone", "UTC")
    assert brief(rows) == FAULTS
    assert (rows[2]["time"] or "")[:19] == (iso(T0 + 250)[:19] if has_time else "")
    assert (rows[1]["registers"]["address"], rows[3]["registers"]["ipid"]) == ("0x2031c14940", "0x9600050f00")


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + LOG.replace("\n", "\r\n\r\n").encode(),
        LOG.encode("utf-16"),
        gzip.compress(LOG.encode(), mtime=0),
        LOG.replace("\n", "\r").encode(),
    ],
    ids=range(4),
)
def test_a_log_may_be_compressed_or_have_another_encoding_or_line_end(jobspool, tmp_path, data):
    (tmp_path / "log").write_bytes(data)
    assert jobspool.rows("hardware", tmp_path / "log") == jobspool.rows(
        "hardware", DATA / "hardware/kernel_lines_retyped.log"
    )


def test_a_machine_check_from_two_drivers_is_one_fault_and_a_repeat_is_another(jobspool, tmp_path):
    own = "mce: [Hardware Error]: CPU 0: Machine Check: 0 Bank 7: cc00418000010091"
    edac = [text for t, text in LINES if int(t) == 200]
    (path := tmp_path / "log").write_text("".join(syslog(T0, text) for text in [own, *edac] * 2))
    assert brief(jobspool.rows("hardware", path)) == [FAULTS[1]] * 2


def test_only_the_kernels_own_lines_count(jobspool, tmp_path):
    xid = XID.format("01")
    forged = [f"Jun 15 15:00:00 c1 ann: {xid}", f"Jun 15 15:00:00 c1 {xid}", f"12,5,100,-;{xid}", f"[ 1.0] {xid[:15]}"]
    forged += [f"Jun 15 15:00:00 c1 ann: kernel: {xid}", f"[ 1.0] a.out[5]: segfault {xid}"]
    (path := tmp_path / "log").write_text(
        "\n".join([*forged, f"Jun 15 15:00:00 c1 kernel: message repeated 3 times: [ {xid}]"])
    )
    assert brief(jobspool.rows("hardware", path)) == [("xid", "fatal", "0000:01:00", 3)]


@given(st.permutations(["c1", "c2", "c3"] * len(LINES)))
def test_lines_of_several_hosts_may_be_interleaved_and_read_one_at_a_time(hosts):
    remaining = {host: iter(LINES) for host in hosts}
    gatherer, found = FaultGatherer(), []
    for host in hosts:
        seconds, text = next(remaining[host])
        found += gatherer.read(syslog(T0 + seconds, text, host).encode(), 0, Context())
    found += gatherer.close()
    assert sorted(len(fault.parts) for fault in found) == sorted([3, 6, 1, 6, 2, 2, 2] * 3)


def test_a_pending_fault_is_stored_with_the_keys_of_release_0_1():
    gatherer = FaultGatherer()
    assert not list(gatherer.read(syslog(T0, CHECK).encode(), 0, Context(), now=5))
    stored = msgspec.msgpack.decode(msgspec.msgpack.encode(gatherer))
    (fault,) = stored["open"]["c1"]
    ((line, parsed),) = fault["parts"]
    assert fault["touched"] == 5 and line[1:] == [CHECK, "c1", T0, None, 0, 1]
    assert parsed.items() >= {"opens": True, "goes_on": True, "by": "mce: [Hardware Error]"}.items()


def test_a_followed_log_gives_each_fault_once_across_restarts_rotation_and_lost_state(jobspool, tmp_path):
    jobspool.configure(f'[follow]\nhardware = ["{(path := tmp_path / "kern.log")}"]')
    text = "".join(syslog(T0 + t, text) for t, text in LINES) + syslog(T0 + 700, XID.format("01")) * 2
    cut = text.index("MISC 1504") + 3
    path.write_text(text[:cut])
    jobspool("collect", "--flush")
    path.write_text(text)
    path.rename(f"{path}.1")
    path.write_text(syslog(T0 + 800, XID.format("02")))
    for _ in range(2):
        jobspool("collect", "--flush")
        shutil.rmtree(jobspool.root / "state")
    assert brief(jobspool.records("hardware")) == FAULTS + [("xid", "fatal", f"0000:0{n}:00", 1) for n in (1, 1, 2)]


def test_the_kernels_entries_are_resumed_across_restarts_and_reboots(jobspool, tmp_path):
    (boot := tmp_path / "proc/sys/kernel/random/boot_id").parent.mkdir(parents=True)
    entries = [f"3,{n},{round(t * 1e6)},-;{text}".encode() for n, (t, text) in enumerate(LINES)]
    node = make_node_context(Site.find(jobspool.root, jobspool.config, None))

    def agent(name, some, uptime=1000):
        boot.write_text(name)
        machine = Machine(tmp_path, lambda: uptime)
        return Kmsg(replace(node, machine=machine), {"path": "/dev/kmsg"}).take_entries(iter(some))

    agent("first", entries[:7])
    before = (place := jobspool.root / "state/kmsg.place").read_bytes()
    agent("first", entries)
    place.write_bytes(before)  # as after a crash before the place moved
    agent("first", entries, uptime=5000)
    assert "overwrote 17 lines" in agent("second", entries[:2] + entries[19:22]).problems[0]
    jobspool("collect", "--flush")
    assert sorted(brief(jobspool.records("hardware"))) == sorted([*FAULTS, FAULTS[0], FAULTS[4]])


def test_an_agent_that_is_killed_and_started_again_gives_each_fault_once(jobspool, tmp_path):
    (path := tmp_path / "kern.log").touch()
    jobspool.configure(f'[samplers]\nsample.enabled = false\nkmsg = {{ path = "{path}", interval = "0.2s" }}')
    for count in (1, 2, 3):
        with path.open("a") as file:
            file.write(syslog(T0, XID.format("01")))
        agent = jobspool.start("agent")
        wait_for(lambda count=count: len(jobspool.records("hardware")) >= count, "the fault")
        agent.kill()
        agent.wait()
    jobspool("collect", "--flush")
    assert [row.get("rank", 0) for row in jobspool.records("hardware")] == [0, 1, 2]


def test_this_kernels_log_is_read(jobspool):
    try:
        open("/dev/kmsg", "rb").close()
    except OSError as error:
        pytest.skip(f"/dev/kmsg: {error.strerror}")
    jobspool("sample", "--sampler", "kmsg")
    assert b"sequence" in (place := (jobspool.root / "state/kmsg.place").read_bytes()) and b"sequence\xff" not in place


def test_faults_are_tied_to_the_jobs_and_gpus_that_they_hit(jobspool, tmp_path):
    cards = [{"index": n, "uuid": f"c1-{n}", "address": f"00000000:0{n + 1}:00.0"} for n in (0, 1)]
    lines = [line_of(envelope("sysinfo", T0 - 9000, node="c1", cards=cards)), attempt(3, 601, 900), attempt(2, 0, 600)]
    lines += [
        attempt(1, 0, 600, had="cpu=1,gres/gpu=1"),
        *steady("c1", 1, 0, 600, gpu=[50]),
        sample("n9", 290, {4: []}),
    ]
    take(jobspool, *lines)
    texts = [XID.format("01"), XID.format("02"), *KILL, LINES[11][1]]
    (path := tmp_path / "log").write_text(
        "".join(syslog(T0 + 300, t) for t in texts) + syslog(T0 + 300, texts[0], "n9")
    )
    for _ in range(2):
        jobspool("hardware", path, "--archive")
    rows = {job: jobspool.rows("job", job)[0] for job in (1, 2, 3)}
    hit = {job: sorted(fault["component"] for fault in row["hardware"]) for job, row in rows.items()}
    assert hit == {1: ["0000:01:00", FAULTS[2][2]], 2: [FAULTS[2][2], "memory"], 3: []}
    assert (
        rows[2]["advice"][0]["kind"] == "out_of_memory" and b"a (b) was killed for memory" in jobspool("job", 2).stdout
    )
    summary = {(row["node"], row["kind"]): (row["errors"], row["jobs"]) for row in jobspool.rows("hardware")}
    assert summary == {
        ("c1", "xid"): (1, ["1", "2"]),
        ("n9", "xid"): (1, ["4"]),
        ("c1", "oom"): (1, ["2"]),
        ("c1", "edac"): (4, ["1", "2"]),
    }
    jobspool("report", "--html", tmp_path / "page.html")
    with running_browser() as browser, opened(browser, tmp_path / "page.html") as page:
        assert (
            "fallen off the bus"
            in page.locator("section", has_text="Hardware errors").locator("tr").nth(1).inner_text()
        )


def test_an_xid_during_a_real_job_shows_in_its_report_and_not_in_the_next(cluster):
    (log := cluster.directory / "work/kern.log").touch()
    head = cluster.jobspool("head", f'node = "g1"\n[samplers.kmsg]\npath = "{log}"\ninterval = "1s"\n')
    options = ("-p", "gpu", "--gres=gpu:2")
    head.start("agent")
    first = cluster.submit(f'echo "$(date +"%b %e %T") g1 kernel: {XID.format("01")}" >>{log}; sleep 2', *options)
    second = cluster.submit("sleep 1", *options)
    wait_for(lambda: head.records("hardware"), "the fault")
    cluster.wait(second, "COMPLETED")
    head("collect", "--flush")
    assert [len(head.rows("job", job)[0]["hardware"]) for job in (first, second)] == [1, 0]
    assert b"GPU has fallen off the bus" in head("job", first).stdout
    assert [row["jobs"] for row in head.rows("hardware")] == [[str(first)]]


CHECK = "mce: [Hardware Error]: CPU 2: Machine Check: 0 Bank 7: 8c00004000010090"
AMD = "[Hardware Error]: CPU:0 (15:2:0) MC4_STATUS[-|CE]: "
EDAC = "EDAC MC3: 1 {} read error on {} (channel:1 page:{})"
KILLED = "Memory cgroup out of memory: Killed process {} (a) total-vm:1kB"
FIRMWARE = "pcieport 0000:00:03.0: AER: aer_status: 0x00001000, aer_mask: 0x00002000"


@pytest.mark.parametrize(
    ("texts", "field", "expected"),
    [
        ([CHECK, EDAC.format("UE", "B2", "0x0")], "severity", ["corrected", "uncorrected"]),
        ([AMD + "0x9c20400000020136", EDAC.format("CE", "B2", "0x5")], "component", ["cpu0", "mc3/B2"]),
        (
            [AMD + "0x9c5c4000b8080a13", "[Hardware Error]: Error Addr: 0x59c0", EDAC.format("CE", "B2", "0x5")],
            "kind",
            ["mce"],
        ),
        ([CHECK, CHECK, EDAC.format("CE", "A", "0x1"), EDAC.format("CE", "B", "0x2")], "component", ["mc3/A", "mc3/B"]),
        (
            [*KILL, "Tasks in /slurm/uid_5/job_2 are going to be killed due to", KILLED.format(8), KILLED.format(9)],
            "job_id",
            ["2"],
        ),
        (
            [KILL[0], KILL[0].replace("job_2", "job_3").replace("=9", "=4"), KILL[1], KILLED.format(4)],
            "message",
            ["a (b) was killed for memory", "a was killed for memory"],
        ),
        (
            [FIRMWARE, FIRMWARE, FIRMWARE[:27] + " aer_uncor_severity: 0x00062030"],
            "message",
            ["replay timeout", "poisoned TLP"],
        ),
        ([f"message repeated 5 times: [ [  100.5] {XID.format('01')}]"], "count", [5]),
    ],
)
def test_lines_that_are_near_are_not_always_one_fault(texts, field, expected):
    data = "".join(syslog(T0, text) for text in texts).encode()
    faults = [record_of(fault, Decoder(), Context(), "") for fault in faults_in([data], Context())]
    assert [getattr(fault, field) for fault in faults] == expected


def test_a_partial_line_waits_and_a_pending_fault_survives_truncation(jobspool, tmp_path):
    jobspool.configure(f'[follow]\nhardware = ["{(path := tmp_path / "kern.log")}"]')
    text = syslog(T0, XID.format("01")) + syslog(T0 + 9, CHECK)
    path.write_text(text[: text.index("79,") + 1])
    os.utime(path, (time.time() - 60,) * 2)
    jobspool("collect", "--flush")
    for now in (text, syslog(T0 + 99, "after a truncation")):
        path.write_text(now)
        os.utime(path, (time.time() + 60,) * 2)
        jobspool("collect", "--flush")
    assert [row.get("status") or row["decoded"]["xid"] for row in jobspool.records("hardware")] == [
        79,
        "0x" + CHECK[-16:],
    ]


def test_identical_lines_of_other_nodes_or_hours_get_different_document_ids():
    def stored(node, seconds):
        return StoredRecord(
            "lab", "hardware", node, line_of(envelope("hardware", seconds, node=node, raw="Xid", log="file"))
        )

    assert (
        len({record_id_of(stored(*place)) for place in (("g1", T0), ("g1", T0 + 1), ("g2", T0), ("g1", T0 + 3600))})
        == 3
    )
