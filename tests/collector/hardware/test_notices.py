"""Memory failures, APEI blocks, lost GPUs, out-of-memory kills and the lines that cannot be decoded."""

import os
import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.config.site import Site
from collector.hardware.candidates import candidate_lines, has_marker
from collector.hardware.kills import is_shared_limit, killed_pid, oom_scope
from collector.node.machine import Machine
from collector.node.once import make_node_context
from collector.node.samplers.kernel_log import Kmsg
from spool.records.hardware import Hardware
from spool.records.times import moment
from tests.collector.hardware.run_reader import faults
from tests.support import DATA, T0, iso

INJECTED = DATA / "hardware/linux-6.12-injected.log"
INJECTED_FAULTS = [
    ("oom", "warning"),
    ("mce", "unknown"),
    ("mce", "corrected"),
    ("aer", "uncorrected"),
    ("aer", "uncorrected"),
    ("aer", "fatal"),
    ("memory_failure", "corrected"),
    ("mce", "corrected"),
    ("mce", "unknown"),
    ("memory_failure", "uncorrected"),
    ("mce", "uncorrected"),
    ("memory_failure", "uncorrected"),
    ("mce", "fatal"),
]
LOGGED = "mce: [Hardware Error]: Machine check events logged"
CHECK = "mce: [Hardware Error]: CPU 2: Machine Check: 0 Bank 7: 8c00004000010090"
XID_79 = "NVRM: Xid (PCI:0000:4b:00): 79, pid=7, name=a.out, GPU has fallen off the bus."
LOST = "NVRM: GPU 0000:4b:00.0: GPU has fallen off the bus."
LOST_IN_PARTS = [
    "NVRM: The NVIDIA GPU 0000:4B:00.0",
    "NVRM: (PCI ID: 10de:20b5) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
]


def logged(*texts, seconds=0):
    return [f"{iso(T0 + seconds)} n1 kernel: {text}" for text in texts]


def brief(records):
    return [(record.kind, record.severity, record.component) for record in records]


def kinds(rows):
    return [(row["kind"], row["severity"]) for row in rows]


def test_every_injected_error_of_a_real_kernel_is_one_fault():
    records = faults(*INJECTED.read_text().splitlines())
    assert [(record.kind, record.severity) for record in records] == INJECTED_FAULTS
    assert [(killed_pid(record), record.job_id) for record in records if killed_pid(record)] == [
        (1118, "1"),
        (2973, None),
    ]
    assert records[11].message == "python3 was killed by a memory error"
    assert (records[6].registers, records[9].registers) == ({"page": "0x12345"}, {"page": "0x43947"})
    assert records[12].decoded["related_lines"][-1].endswith("Fatal machine check")


def test_a_followed_log_has_the_same_faults_as_the_file(jobspool, tmp_path):
    (path := tmp_path / "kern.log").write_text("\n".join([*apei("corrected", PCIE), LOGGED, INJECTED.read_text()]))
    os.utime(path, (T0, T0))
    jobspool.configure(f'[follow]\nhardware = ["{path}"]')
    jobspool("collect", "--flush")
    node = jobspool.records("hardware")[0]["node"]  # the lines name no host
    jobspool("hardware", path, "--archive", "--node", node)
    jobspool("collect", "--flush")
    assert sorted(kinds(jobspool.records("hardware"))) == sorted([("apei", "corrected"), *INJECTED_FAULTS])


def test_the_sampler_has_the_same_faults_as_the_file(jobspool, tmp_path):
    (boot := tmp_path / "proc/sys/kernel/random/boot_id").parent.mkdir(parents=True)
    node = make_node_context(Site.find(jobspool.root, jobspool.config, None))
    entries = INJECTED.with_suffix(".kmsg").read_bytes().splitlines()
    entries.append(b"4,642,1940000000,-;" + r"\x0a".join(LOST_IN_PARTS).encode())
    entries.append(b"12,643,1950000000,-;MCE: Killing a:1 due to hardware memory corruption fault at 1")
    # A restart of the agent separates a notice from its machine check. The reboot completes the last faults.
    for boot_id, some in (("first", entries[:8]), ("first", entries), ("second", [])):
        boot.write_text(boot_id)
        Kmsg(replace(node, machine=Machine(tmp_path, lambda: 2000)), {"path": "/dev/kmsg"}).take_entries(iter(some))
    jobspool("collect", "--flush")
    assert sorted(kinds(jobspool.records("hardware"))) == sorted([*INJECTED_FAULTS[:-1], ("xid", "fatal")])


@pytest.mark.parametrize(
    ("texts", "pids"),
    [
        (["MCE: Killing a:b:12 due to hardware memory corruption fault at 7f18c2947000"], [12]),
        (
            [
                "MCE 0x3710b3: Killing a:12 due to hardware memory corruption",
                "MCE 0x3710b3: dirty LRU page recovery: Recovered",
            ],
            [12],
        ),
        (["0x3710b3: Sending SIGBUS to a:12 due to hardware memory corruption"], [12]),
        (["Memory failure: 0x5: forcibly killing a:12 because of failure to unmap corrupted page"], [12]),
        (
            [
                "mce: Uncorrected hardware memory error in user-access at 3710b3400",
                "Memory failure: 0x3710b3: Sending SIGBUS to a:12 due to hardware memory corruption",
                "Memory failure: 0x3710b3: recovery action for dirty LRU page: Recovered",
                "MCE: Killing a:12 due to hardware memory corruption fault at 7f18c2947000",
                "MCE: Killing a:13 due to hardware memory corruption fault at 7f18c2947000",
            ],
            [12, 13],
        ),
        (["Memory failure: 0x5: already hardware poisoned", "Memory failure: 0x6: unhandlable page."], [None, None]),
        (["mce: Memory error not recovered"], [None]),
    ],
)
def test_a_memory_failure_names_each_process_that_it_killed(texts, pids):
    records = faults(*logged(*texts))
    assert brief(records) == [("memory_failure", "uncorrected", "memory")] * len(pids)
    assert [killed_pid(record) for record in records] == pids


@pytest.mark.parametrize(
    "texts",
    [
        ["RAS: Soft-offlining pfn: 0x5", "Memory failure: 0x5: unhandlable page."],
        ["Soft offlining pfn 0x5 at process virtual address 0x7f00"],
        ["soft offline: 0x5: migration failed 1, type 2f"],
        ["soft_offline: 0x5: invalidated"],
        ["soft_offline_page: 0x5 page already poisoned"],
    ],
)
def test_a_page_that_is_taken_offline_is_a_corrected_fault_and_hides_no_kill(texts):
    records = faults(*logged(*texts, "MCE: Killing a:12 due to hardware memory corruption fault at 7f"))
    assert [(record.severity, killed_pid(record)) for record in records] == [("corrected", None), ("uncorrected", 12)]


MEMORY = [
    " Error 0, type: corrected",
    " fru_text: B1",
    "  section_type: memory error",
    "  physical_address: 0x0000000012345040",
    "  error_type: 2, single-bit ECC",
]
PCIE = [
    " Error 0, type: corrected",
    "  section_type: PCIe error",
    "  device_id: 0000:00:03.0",
    "  vendor_id: 0x8086, device_id: 0x6f08",
]


def apei(severity, section, number="{1}"):
    header = ["Hardware error from APEI Generic Hardware Error Source: 4"] if number else []
    return [f"{number}[Hardware Error]: {text}" for text in (*header, f"event severity: {severity}", *section)]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([*apei("corrected", MEMORY), LOGGED], [("apei", "corrected", "B1")]),
        (apei("recoverable", [*MEMORY, "  DIMM location: P0 A1 "]), [("apei", "uncorrected", "P0 A1")]),
        (apei("fatal", [*MEMORY, "  DIMM location: not present. DMI handle: 0x0000"]), [("apei", "fatal", "B1")]),
        (
            [*apei("fatal", PCIE), "Kernel panic - not syncing: Fatal hardware error!"],
            [("apei", "fatal", "0000:00:03.0")],
        ),
        (apei("fatal", MEMORY, number="") * 2, [("apei", "fatal", "B1")] * 2),
        (apei("corrected", MEMORY) + apei("fatal", [], "{2}"), [("apei", "corrected", "B1"), ("apei", "fatal", None)]),
        (
            [*apei("corrected", MEMORY), "EDAC MC0: 1 CE Single-bit ECC on B1 (node:0 page:0x12345 offset:0x40)"],
            [("edac", "corrected", "mc0/B1")],
        ),
        (
            [*apei("corrected", MEMORY), "EDAC MC0: 1 CE Single-bit ECC on B2 (node:0 page:0x99 offset:0x40)"],
            [("apei", "corrected", "B1"), ("edac", "corrected", "mc0/B2")],
        ),
        (
            [*apei("corrected", PCIE), "pcieport 0000:00:03.0: AER: aer_status: 0x00001000, aer_mask: 0x00002000"],
            [("aer", "corrected", "0000:00:03.0")],
        ),
    ],
)
def test_an_apei_block_is_one_fault_unless_a_driver_reports_the_same_error(texts, expected):
    assert brief(faults(*logged(*texts))) == expected


def test_an_apei_block_counts_its_sections():
    (record,) = faults(*logged(*apei("corrected", MEMORY * 3)))
    assert (record.count, record.message) == (3, "memory error: single-bit ECC")
    assert record.registers == {"address": "0x12345040"}


@pytest.mark.parametrize(
    "lines",
    [
        logged(LOST),
        logged("NVRM: GPU at 0000:4b:00.0 has fallen off the bus."),
        logged("NVRM: GPU at PCI:0000:4b:00 has fallen off the bus."),
        logged(*LOST_IN_PARTS),
        logged("#012".join(LOST_IN_PARTS)),
        logged(LOST_IN_PARTS[0]) + [f"{' ' * 30}{text}" for text in LOST_IN_PARTS[1:]],
        [f"n1: [ 5.5] {LOST_IN_PARTS[0]}"] + [f"n1:        {text}" for text in LOST_IN_PARTS[1:]],
        logged(XID_79, LOST),
        logged(LOST, XID_79),
        logged(XID_79, LOST, *LOST_IN_PARTS),
        logged(XID_79) + logged(*LOST_IN_PARTS, seconds=3),
    ],
)
def test_a_gpu_that_fell_off_the_bus_is_one_fatal_fault(lines):
    (record,) = faults(*lines)
    assert (record.kind, record.severity, record.component, record.node) == ("xid", "fatal", "0000:4b:00", "n1")


def test_another_gpu_or_a_later_loss_is_another_fault():
    lines = logged(XID_79, LOST.replace("4b", "ca")) + logged(LOST, seconds=600) + logged(LOST_IN_PARTS[2], seconds=900)
    assert [record.component for record in faults(*lines)] == ["0000:4b:00", "0000:ca:00", "0000:4b:00", None]


@pytest.mark.parametrize(
    ("texts", "severities"),
    [
        ([LOGGED] * 3, ["unknown"] * 3),
        (["Machine check events logged"], ["unknown"]),
        ([LOGGED, CHECK, LOGGED, CHECK], ["corrected"] * 2),
        ([CHECK, LOGGED], ["corrected"]),
        ([LOGGED, LOGGED, CHECK], ["unknown", "corrected"]),
    ],
)
def test_a_notice_of_a_machine_check_is_a_fault_only_without_its_report(texts, severities):
    assert [(record.kind, record.severity) for record in faults(*logged(*texts))] == [("mce", s) for s in severities]


JOB = "/slurm/uid_5/job_30"
INVOKED = "other invoked oom-killer: gfp_mask=0xd0, order=0, oom_score_adj=0"
TASK_IN = f"Task in {JOB}/step_0 killed as a result of limit of {JOB}"
CHOSEN = "{}ut of memory: Kill process 8 (a) score 900 or sacrifice child"
KILLED = "Killed process 9 (a) total-vm:900kB, anon-rss:800kB, file-rss:0kB"
#: The cpuset is that of the process that asked for memory, which is in another job than the victim.
SUMMARY = (
    "oom-kill:constraint=CONSTRAINT_{},nodemask=(null),cpuset=/slurm/uid_6/job_7,mems_allowed=0,{},"
    f"task_memcg={JOB}/step_0,task=a,pid=9,uid=5"
)


@pytest.mark.parametrize(
    ("texts", "scope", "job_id", "pid"),
    [
        pytest.param([TASK_IN, CHOSEN.format("Memory cgroup o"), KILLED], "limit", "30", 9, id="3.10"),
        pytest.param(
            ["other cpuset=job_7 mems_allowed=0", CHOSEN.format("O"), KILLED], "node", None, 9, id="3.10-node"
        ),
        pytest.param([CHOSEN.format("O"), KILLED.replace(" total", ", UID 5, total")], "node", None, 9, id="rhel-7"),
        pytest.param([TASK_IN, "Killed process 9, UID 5, (a) total-vm:9kB"], "limit", "30", 9, id="rhel-6"),
        pytest.param(
            [CHOSEN.format("O"), "Killed process 9, UID 5, (a) total-vm:9kB"], "node", None, 9, id="rhel-6-node"
        ),
        pytest.param([CHOSEN.format("Memory cgroup o"), KILLED], "limit", None, 9, id="rate-limited"),
        pytest.param([CHOSEN.format("O")], "node", None, 8, id="only-the-choice"),
        pytest.param([SUMMARY.format("NONE", f"oom_memcg={JOB}"), KILLED], "limit", "30", 9, id="5.0"),
        pytest.param(
            [SUMMARY.format("MEMCG", f"oom_memcg={JOB}"), f"Memory cgroup out of memory: {KILLED}"],
            "limit",
            "30",
            9,
            id="6",
        ),
        pytest.param([SUMMARY.format("NONE", "global_oom"), f"Out of memory: {KILLED}"], "node", "30", 9, id="6-node"),
        pytest.param(
            [SUMMARY.format("CPUSET", "global_oom"), f"Out of memory: {KILLED}"], "node", "30", 9, id="cpuset"
        ),
        pytest.param([f"Out of memory (oom_kill_allocating_task): {KILLED}"], "node", None, 9, id="allocating-task"),
        pytest.param([KILLED], None, None, 9, id="only-the-kill"),
        pytest.param(["Out of memory and no killable processes..."], "node", None, None, id="no-victim"),
        pytest.param([], None, None, None, id="only-the-start"),
    ],
)
def test_each_kernels_out_of_memory_report_is_one_fault(texts, scope, job_id, pid):
    (record,) = faults(*logged(INVOKED), *logged(*texts, seconds=5))
    assert (record.kind, oom_scope(record), record.job_id, killed_pid(record)) == ("oom", scope, job_id, pid)
    assert record.message and not is_shared_limit(record)


def test_a_limit_above_the_job_is_not_its_own():
    (record,) = faults(*logged(SUMMARY.format("MEMCG", "oom_memcg=/slurm")))
    assert (oom_scope(record), is_shared_limit(record), record.decoded["limit_cgroup"]) == ("limit", True, "/slurm")


@pytest.mark.parametrize(
    ("raw", "scope"),
    [(f"{TASK_IN}\n{KILLED}", "limit"), (SUMMARY.format("NONE", "global_oom"), "node"), (KILLED, None), (None, None)],
)
def test_the_kills_that_release_0_1_stored_are_understood(raw, scope):
    record = Hardware(time=moment(T0), cluster="lab", node="n1", kind="oom", raw=raw, decoded={"pid": 9})
    assert (oom_scope(record), killed_pid(record)) == (scope, 9)


def test_the_process_of_an_xid_was_not_killed():
    (record,) = faults(XID_79)
    assert (killed_pid(record), oom_scope(record)) == (None, None)


UNDECODED = [
    "mce: [Hardware Error]: A form of the future",
    "mce: [Hardware Error]: TSC 0 ADDR 12345000",
    "CPU 0: Machine Check Exception: 4 Bank 4: b200000000070f0f",
    'EDAC MC0: CE row 2, channel 1, label "": (Branch=0)',
    "EDAC PCI0: Master Data Parity Error on 0000:00:1e.0",
    "NVRM: Xid (GPU-5096): 48, a form of the future",
    "NVRM: GPU 0000:4b:00.0: RmInitAdapter failed! (0x26:0xffff:1290)",
    "nvidia-nvswitch3: SXid (PCI:0000:c1:00.0): 12028, Non-fatal, Link 32 egress non-posted PRIV error",
    "amdgpu 0000:c1:00.0: amdgpu: 2 uncorrectable hardware errors detected in umc block",
    "newdriver: uncorrectable ECC error at 0x5",
    "MCE: CPU24: machine check (Severe) Host UE Load/Store [Not recovered]",
    "EEH: Frozen PHB#0-PE#1 detected",
    "Uhhuh. NMI received for unknown reason 2d on CPU 0.",
    "NMI: PCI system error (SERR) for reason a1 on CPU 0.",
    "SError Interrupt on CPU3, code 0xbe000011 -- SError",
    "blk_update_request: critical medium error, dev sda, sector 5",
    "I/O error, dev nvme0n1, sector 5 op 0x0:(READ)",
    "Hardware event. This is not a software error.",
]
CHATTER = [
    "mce: CPU supports 20 MCE banks",
    "MCE: In-kernel MCE decoding enabled.",
    "mce: CPU0: Thermal monitoring enabled (TM1)",
    "mce: Machine check injector initialized",
    "RAS: Correctable Errors collector initialized.",
    "GHES: APEI firmware first mode is enabled by APEI bit and WHEA _OSC.",
    "ERST: Error Record Serialization Table (ERST) support is initialized.",
    "EDAC MC: Ver: 3.0.0",
    "EDAC MC0: Giving out device to module skx_edac controller Skylake Socket#0 IMC#0: DEV 0000:3a:0a.0 (INTERRUPT)",
    "EDAC amd64: Node 0: DRAM ECC disabled.",
    "EDAC sbridge: Seeking for: PCI ID 8086:6fa0",
    "pcieport 0000:00:01.0: AER: enabled with IRQ 24",
    "pcieport 0000:00:01.0: DPC: error containment capabilities: Int Msg #0, RPExt+ PoisonedTLP+ SwTrigger+",
    "acpi PNP0A08:00: _OSC: platform does not support [SHPCHotplug AER LTR DPC]",
    "NMI watchdog: Enabled. Permanently consumes one hw-PMU counter.",
    "ACPI: LAPIC_NMI (acpi_id[0xff] high edge lint[0x1])",
    "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  570.158.01",
    "NVRM: GPU at PCI:0000:9b:00: GPU-5096",
    "NVRM: The NVIDIA GPU 0000:01:00.0 (PCI ID: 10de:0a20)",
    "NVRM: installed in this system is not supported by the",
    "amdgpu 0000:c1:00.0: amdgpu: MEM ECC is active.",
    "amdgpu 0000:c1:00.0: amdgpu: 0 correctable hardware errors detected in umc block",
    "EEH: PCI Enhanced I/O Error Handling Enabled",
    "I/O error, dev fd0, sector 0 op 0x0:(READ)",
    "smpboot: CPU 1 is now offline",
    "Unpoison: Software-unpoisoned page 0x5",
    "oom_reaper: reaped process 9 (a), now anon-rss:0kB",
    "systemd[1]: Started Machine Check Exception Logging Daemon.",
    "systemd[1]: Started monitor of uncorrectable ECC errors.",
    "NVRM: nvAssertOkFailedNoLog: Assertion failed: Out of memory [NV_ERR_NO_MEMORY] (0x00000051)",
]
PREFIXES = ["", "[ 5.5] ", "3,9,5500000,-;", "Jun 15 15:00:00 n1 kernel: ", "[So Jun 15 15:00:00 2025] "]


@pytest.mark.parametrize("text", UNDECODED)
def test_a_fault_that_cannot_be_decoded_is_kept(text):
    for prefix in PREFIXES:
        (record,) = faults(prefix + text)
        assert (record.kind, record.severity, record.raw) == ("unknown", "unknown", prefix + text)
        assert record.message in text


@pytest.mark.parametrize("prefix", PREFIXES)
def test_the_messages_of_a_healthy_kernel_are_no_faults(prefix):
    assert faults(*(prefix + text for text in CHATTER)) == []


def test_a_pcie_error_without_its_details_is_kept():
    text = "pcieport 0000:00:01.0: AER: Multiple Corrected error received: 0000:01:00.0"
    assert brief(faults(text)) == [("aer", "corrected", "0000:01:00.0")]


#: The lines that release 0.1 read, and the other lines that can be between them.
REPORT_LINES = [CHECK, XID_79, TASK_IN, KILLED, SUMMARY.format("MEMCG", f"oom_memcg={JOB}")]
OTHER_LINES = [
    LOGGED,
    LOST,
    INVOKED,
    CHOSEN.format("O"),
    *LOST_IN_PARTS,
    *apei("fatal", MEMORY),
    UNDECODED[0],
    *CHATTER[:3],
]
LOGS = st.lists(
    st.tuples(st.sampled_from([0, 0, 0, 1, 5]), st.sampled_from(REPORT_LINES * 2 + OTHER_LINES)), max_size=25
)


def timed(entries):
    seconds = 0
    for gap, text in entries:
        seconds += gap
        yield logged(text, seconds=seconds)[0], text


@given(LOGS)
def test_notices_never_change_the_identity_of_a_report(entries):
    def identities(lines):
        return [(record.time, record.node, record.raw, record.rank) for record in faults(*lines)]

    without_notices = identities(line for line, text in timed(entries) if text in REPORT_LINES)
    with_notices = identities(line for line, _ in timed(entries))
    assert [identity for identity in with_notices if identity in without_notices] == without_notices


@given(LOGS)
def test_every_line_about_a_fault_is_in_a_record(entries):
    records = faults(*(line for line, _ in timed(entries)))
    kept = {line for record in records for line in (*record.raw.split("\n"), *record.decoded.get("related_lines", ()))}
    for line, text in timed(entries):
        if "fallen off" in text:
            assert any(record.kind == "xid" for record in records)
        elif text not in CHATTER + LOST_IN_PARTS:
            assert line in kept


@given(st.lists(st.sampled_from(REPORT_LINES + UNDECODED + CHATTER) | st.text(), max_size=10))
def test_the_fast_search_finds_exactly_the_lines_with_a_marker(texts):
    data = "\n".join(texts).encode()
    assert [line for _, line in candidate_lines(data)] == [line for line in data.split(b"\n") if has_marker(line)]


@pytest.mark.parametrize("tag", ["{1}[Hardware Error]: ", "amdgpu: [Hardware error] "])
def test_a_gpu_drivers_own_report_is_one_fault_of_its_device(tag):
    lines = [f"amdgpu 0000:1b:00.0: {tag}{text}" for text in ("Accelerator Check events logged", "STATUS=0xbaa0")]
    assert brief(faults(*logged(*lines))) == [("unknown", "unknown", "0000:1b:00.0")]


def test_a_corrected_error_does_not_hide_a_fatal_one():
    records = faults(
        *logged(
            "pcieport 0000:00:03.0: AER: Uncorrected (Fatal) error received: 0000:05:00.0",
            "pcieport 0000:80:03.0: PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)",
            "pcieport 0000:80:03.0:   device [8086:2f08] error status/mask=00000001/00002000",
        )
    )
    assert brief(records) == [("aer", "fatal", "0000:05:00.0"), ("aer", "corrected", "0000:80:03.0")]


def test_a_report_of_one_section_does_not_hide_the_firmwares_other_sections():
    block = ["Hardware error from APEI Generic Hardware Error Source: 0", "event severity: corrected"]
    for number in (1, 2):
        block += [f" Error {number}, type: corrected", f"  device_id: 0000:4{number}:00.0"]
    report = "nvme 0000:41:00.0: AER: aer_status: 0x00000001, aer_mask: 0x00000000"
    records = faults(*logged(*(f"{{2}}[Hardware Error]: {text}" for text in block), report))
    assert [record.kind for record in records] == ["apei", "aer"]


@pytest.mark.parametrize(
    "line",
    [
        "n1: blk_update_request: I/O error, dev sda, sector 1",
        "2026-12-20 10:00:00 SError Interrupt on CPU3, code 0xbf000002",
        "Dec 20 10:00:00 n1 kernel: core: Uncorrected hardware memory error in user-access at 1234000",
        "Dec 20 10:00:00 n1 kernel: Out of Memory: Killed process 1234 (httpd).",
        "[12.5] critical target error, dev sda, sector 1",
        "[12.5] nvme0n1: I/O Cmd(0x2) @ LBA 8, 8 blocks, I/O Error (sct 0x2 / sc 0x81)",
        "n1: python invoked oom-killer: gfp_mask=0xd0\nn1: Out of memory: Killed process 5 (p) total-vm:1kB",
    ],
)
def test_rarer_forms_of_line_give_one_fault(line):
    assert len(faults(*line.splitlines())) == 1


def test_a_followed_log_waits_for_the_kill_after_the_killer_was_invoked(jobspool, tmp_path):
    def add(text, seconds):
        with log.open("a") as file:
            file.write(logged(text, seconds=seconds)[0] + "\n")
        os.utime(log, (time.time() - 10,) * 2)
        jobspool("collect", "--flush")

    log = tmp_path / "kern.log"
    jobspool.configure(f'[follow]\nhardware = ["{log}"]')
    add("python invoked oom-killer: gfp_mask=0xd0, order=0", 0)
    add("Out of memory: Killed process 5 (p) total-vm:1kB, anon-rss:1kB", 5)
    assert [row["decoded"]["pid"] for row in jobspool.records("hardware")] == [5]
