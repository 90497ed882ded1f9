"""No GPU is needed: the functions of NVIDIA's real module are replaced, and AMD's module is a fake."""

import ctypes
import json
import os
import sys
import threading
import time
from types import SimpleNamespace as Struct

import msgspec
import pynvml
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.node.gpu.card import DeviceState, GpuProcessUsage
from collector.node.gpu.cards import GpuCards
from collector.node.gpu.plausible import remove_impossible_values
from collector.node.gpu.record import device_entry
from collector.node.processes import Process
from collector.node.record_samplers import NodeContext
from collector.node.results import SamplerStats
from collector.node.runner import SampleResult
from spool.records.gpu import GpuDevice, GpuJob
from tests.support import REPO, T0, wait_for

GIB = 1 << 30
UNSUPPORTED = pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
DENIED = pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
NOT_FOUND = pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
#: Gives an agent one GPU, whose driver is ready once a file exists.
LATE_GPU = """
import os, pynvml
from collector.node.gpu import cards

def init():
    if not os.path.exists({ready}):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED)

cards._DRIVER_PATHS = dict(nvidia="/proc/self")
pynvml.nvmlInit, pynvml.nvmlDeviceGetCount, pynvml.nvmlDeviceGetHandleByIndex = init, lambda: 1, lambda index: index
"""


class FakeNvml:
    """Replaces functions of nvidia-ml-py. A GPU's handle is its index, and a MIG instance's is a name."""

    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch
        #: By handle, a function that each query calls first.
        self.faults = {}
        self.opened = self.closed = 0
        self.answer(Init=self.open, Shutdown=self.close)

    def open(self):
        self.opened += 1

    def close(self):
        self.closed += 1

    def answer(self, **answers):
        """Each answer is a value, an error to raise, or a function of the arguments that returns one of those."""
        for name, value in answers.items():
            self._monkeypatch.setattr(pynvml, f"nvml{name}", self._function(name, value))

    def _function(self, name, value):
        def function(*arguments):
            assert name == "Init" or self.opened > self.closed, "NVML is not initialised"
            if arguments and isinstance(arguments[0], int):
                self.faults.get(arguments[0], lambda: None)()
            result = value(*arguments) if callable(value) else value
            if isinstance(result, Exception):
                raise result
            return result

        return function


def running(*pids):
    return [Struct(pid=pid, usedGpuMemory=4 * GIB) for pid in pids]


def loads(*pairs):
    return [Struct(pid=pid, smUtil=percent) for pid, percent in pairs]


@pytest.fixture
def nvidia(tree, monkeypatch):
    """Fake four GPUs. Process 10 uses the second."""
    for index in range(4):
        tree.write(f"proc/driver/nvidia/gpus/{index}/information", "")
    nvml = FakeNvml(monkeypatch)
    nvml.answer(
        DeviceGetCount=4,
        DeviceGetHandleByIndex=lambda card: card,
        DeviceGetUUID=lambda card: f"GPU-{card}" if isinstance(card, int) else f"MIG-{card}",
        DeviceGetName="A100",
        DeviceGetArchitecture=pynvml.NVML_DEVICE_ARCH_AMPERE,
        SystemGetCudaDriverVersion=12040,
        DeviceGetMemoryInfo=Struct(total=40 * GIB, used=10 * GIB),
        DeviceGetUtilizationRates=Struct(gpu=90, memory=3),
        DeviceGetPerformanceState=0,
        DeviceGetPowerUsage=249_600,
        DeviceGetPowerManagementLimitConstraints=[100_000, 400_000],
        DeviceGetFanSpeed=UNSUPPORTED,
        DeviceGetMigMode=UNSUPPORTED,
        DeviceGetComputeRunningProcesses=lambda card: running(10) if card == 1 else [],
        DeviceGetProcessUtilization=loads((10, 80), (10, 60)),
    )
    return nvml


@pytest.fixture
def jobs(tree):
    """Processes 10 and 11 are of job 7, 12 is of job 8, and 13 is of no job."""
    for pid, job in (10, 7), (11, 7), (12, 8):
        tree.process(pid, cgroup=f"0::/system.slice/slurmstepd.scope/job_{job}/step_0/user/task_0\n")
    tree.process(13)


@pytest.fixture
def mig(nvidia, jobs):
    """One H100 in MIG mode. Job 7 keeps its 3g instance 80% busy, and the 1g instance is unused."""
    gpm = Struct(samples={}, allocated=0, freed=0, percents={1: 80.04, 2: 0.0}, code=pynvml.NVML_SUCCESS)

    def allocate():
        gpm.allocated += 1
        return ctypes.cast(gpm.allocated, pynvml.c_nvmlGpmSample_t)

    def free(_):
        gpm.freed += 1

    def number(sample):
        return ctypes.cast(sample, ctypes.c_void_p).value

    def take(_, instance, sample):
        gpm.samples[number(sample)] = Struct(instance=instance, time=time.monotonic())

    def calculate(request):
        first, second = gpm.samples[number(request.sample1)], gpm.samples[number(request.sample2)]
        assert first.instance == second.instance and second.time - first.time > 0.1
        assert (request.numMetrics, request.metrics[0].metricId) == (1, pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL)
        request.metrics[0].value = gpm.percents[first.instance]
        request.metrics[0].nvmlReturn = gpm.code

    nvidia.answer(
        DeviceGetCount=1,
        DeviceGetMigMode=[1, 1],
        DeviceGetMaxMigDeviceCount=7,
        DeviceGetMigDeviceHandleByIndex=lambda _, index: {0: "big", 4: "small"}.get(index, NOT_FOUND),
        DeviceGetName={0: "H100", "big": "H100 MIG 3g.40gb", "small": "H100 MIG 1g.10gb"}.get,
        DeviceGetAttributes=lambda handle: Struct(computeInstanceSliceCount=3 if handle == "big" else 1),
        DeviceGetGpuInstanceId={"big": 1, "small": 2}.get,
        DeviceGetMemoryInfo=lambda handle: DENIED if handle == 0 else Struct(total=40 * GIB, used=10 * GIB),
        DeviceGetComputeRunningProcesses={0: DENIED, "big": running(10), "small": []}.get,
        DeviceGetUtilizationRates=UNSUPPORTED,
        DeviceGetProcessUtilization=UNSUPPORTED,
        GpmQueryDeviceSupport=Struct(isSupportedDevice=1),
        GpmSampleAlloc=allocate,
        GpmSampleFree=free,
        GpmMigSampleGet=take,
        GpmMetricsGet=calculate,
    )
    return gpm


def devices(tree):
    sample, record = tree.take().records
    assert record.time == sample.time
    return record.devices


@pytest.fixture
def amd(tree, monkeypatch):
    class Unsupported(Exception):
        pass

    class Smi:
        AmdSmiException = Unsupported

        def __getattr__(self, name):
            def query(*_):
                if name not in answers:
                    raise Unsupported
                return answers[name]

            names = ["INIT_AMD_GPUS", "VRAM", "GFX", "MEM", "EDGE", "HOTSPOT", "CURRENT"]
            return query if name.startswith("amdsmi_") else Struct(**dict.fromkeys(names))

    answers = {
        "amdsmi_init": None,
        "amdsmi_get_gpu_memory_usage": GIB,
        "amdsmi_get_processor_handles": ["card"],
        "amdsmi_get_gpu_device_uuid": "amd-0",
        "amdsmi_get_gpu_memory_total": 64 * GIB,
        "amdsmi_get_gpu_asic_info": {"market_name": "N/A", "target_graphics_version": "gfx90a"},
        "amdsmi_get_gpu_activity": {"gfx_activity": 55},
        "amdsmi_get_power_info": {"current_socket_power": "N/A", "average_socket_power": 120},
        "amdsmi_get_power_cap_info": {"power_cap": 500_000_000},
        "amdsmi_get_gpu_process_list": [{"pid": 10, "engine_usage": {"gfx": 0}, "memory_usage": {"vram_mem": GIB}}],
    }
    tree.write("dev/kfd", "")
    monkeypatch.setitem(sys.modules, "amdsmi", Smi())
    yield answers
    sys.modules.pop("collector.node.gpu.amd", None)


def test_cards_and_processes_of_two_vendors_that_both_count_from_0(tree, nvidia, amd):
    tree.process(10, uid=0)
    sample = tree.sample(exclude_idle=True)
    assert [(gpu.index, gpu.uuid) for gpu in sample.system.gpus] == [*((n, f"GPU-{n}") for n in range(4)), (4, "amd-0")]
    first, last = sample.system.gpus[0], sample.system.gpus[4]
    assert (first.memory, first.memory_util, first.ce_util, first.power, first.performance_state, first.fan) == (
        10 << 20,
        25,
        90,
        250,
        2,
        0,
    )
    assert (last.power, last.power_limit, sample.errors) == (120, 500, [])
    (process,) = sample.jobs[0].processes
    assert [(u.index, u.gpu_util, u.gpu_memory, u.gpu_memory_util) for u in process.gpus] == [
        (1, 70, 4 << 20, 10),
        (4, 55, 1 << 20, 1.6),
    ]
    first, *_, last = GpuCards(tree.machine).describe()
    assert (first.architecture, first.firmware, first.max_power_limit) == ("Ampere", "12.4", 400)
    assert (last.index, last.manufacturer, last.model, last.architecture) == (4, "AMD", "", "gfx90a")


@pytest.mark.parametrize("hangs", [False, True])
def test_a_failed_gpu_does_not_affect_the_others(tree, nvidia, hangs):
    def lost():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)

    cards, recovered = GpuCards(tree.machine, timeout_seconds=2), threading.Event()
    cards.read()
    nvidia.faults[2] = recovered.wait if hangs else lost
    for _ in range(2):
        snapshot = cards.read()
        assert [(gpu.uuid, gpu.failing) for gpu in snapshot.gpus] == [(f"GPU-{n}", n == 2) for n in range(4)]
        assert len(snapshot.problems) == 1 and 10 in snapshot.usage_by_pid
        (device,) = snapshot.devices_by_index[2]
        assert (device.uuid, device.util_percent, device.problems) == ("GPU-2", None, snapshot.problems)
    assert nvidia.opened - nvidia.closed == hangs  # it is not closed under a call
    recovered.set()
    wait_for(lambda: nvidia.opened == nvidia.closed, "the driver to be closed")


def test_a_node_without_gpus_has_no_gpu_record_and_no_problem(tree):
    output = tree.take()
    assert (len(output.records), output.problems) == (1, [])


def test_the_driver_is_opened_once_for_each_reading_and_closed_after_it(tree, nvidia):
    for readings in 1, 2:
        tree.take()
        assert nvidia.opened == nvidia.closed == readings


@pytest.mark.parametrize("code", ["DRIVER_NOT_LOADED", "LIBRARY_NOT_FOUND", "LIB_RM_VERSION_MISMATCH", "NOT_READY"])
def test_nvml_that_is_not_ready_is_reported_and_tried_again(tree, nvidia, amd, code):
    nvidia.answer(Init=pynvml.NVMLError(getattr(pynvml, f"NVML_ERROR_{code}")))
    output = tree.take()
    sample, record = output.records
    assert [(gpu.index, gpu.failing) for gpu in sample.system.gpus] == [(4, 0)]  # AMD's keeps its number
    assert [(device.util_percent, device.jobs) for device in record.devices[:4]] == [(None, None)] * 4
    stats = SamplerStats(NodeContext("lab", "c1", tree.jobs))
    assert [record.kind for record in stats.to_records([SampleResult("sample", T0, output)])] == ["sample", "gpu"]
    (for_heartbeat,) = stats.finish_period([])
    assert not for_heartbeat.ok and "NVML is not ready" in for_heartbeat.problems[0]
    nvidia.answer(Init=nvidia.open)
    assert devices(tree)[0].util_percent == 90


def test_nvml_that_finds_none_of_the_drivers_gpus_is_reported(tree, nvidia):
    nvidia.answer(DeviceGetCount=0)
    assert "NVML finds no GPU" in tree.take().problems[0]


def test_the_agent_describes_the_gpus_again_when_they_become_ready(jobspool, tmp_path):
    ready = tmp_path / "ready"
    (tmp_path / "sitecustomize.py").write_text(LATE_GPU.format(ready=json.dumps(str(ready))))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(REPO)])}
    jobspool.start("agent", "--interval", "1s", env=environment)
    wait_for(lambda: jobspool.records("sysinfo") and jobspool.records("sample"), "the first records")
    ready.touch()
    wait_for(lambda: sum("gpus" in r["system"] for r in jobspool.records("sample")) >= 4, "the GPU")
    assert [len(record.get("cards", [])) for record in jobspool.records("sysinfo")] == [0, 1]


def test_processes_are_added_up_by_job(tree, nvidia, jobs):
    nvidia.answer(
        DeviceGetComputeRunningProcesses=lambda card: running(10, 11, 12, 13) if card == 1 else [],
        DeviceGetProcessUtilization=loads((10, 70), (11, 50), (13, 5)),
    )
    unused, used, *_ = devices(tree)
    assert unused.jobs == []
    by_job = [GpuJob(0, 5, 4 << 20), GpuJob(7, 100, 8 << 20), GpuJob(8, 0, 4 << 20)]
    sizes = {"memory_kb": 10 << 20, "total_memory_kb": 40 << 20}
    assert used == GpuDevice(1, "GPU-1", share=1, util_percent=90, jobs=by_job, **sizes)


@pytest.mark.parametrize(
    ("card_percent", "samples", "expected"),
    [
        (0, NOT_FOUND, 0),
        (0, pynvml.NVMLError(pynvml.NVML_SUCCESS), 0),
        (0, UNSUPPORTED, None),
        (90, UNSUPPORTED, None),
        (90, DENIED, None),
        (90, NOT_FOUND, None),
        (90, loads((0, 0)), None),
        (90, loads((10, 2**32 - 1)), None),
        (90, loads((10, 2**32 - 1), (10, 40)), 40),
    ],
)
def test_a_process_is_idle_only_if_that_was_measured(tree, nvidia, jobs, card_percent, samples, expected):
    nvidia.answer(DeviceGetUtilizationRates=Struct(gpu=card_percent), DeviceGetProcessUtilization=samples)
    device = devices(tree)[1]
    assert (device.util_percent, device.jobs) == (card_percent, [GpuJob(7, expected, 4 << 20)])
    assert bool(device.problem) == (expected is None)


@pytest.mark.parametrize("rates", [UNSUPPORTED, DENIED, Struct(gpu=101), Struct(gpu=2**32 - 1)])
def test_a_load_that_cannot_be_read_or_cannot_be_true_is_absent(tree, nvidia, jobs, rates):
    nvidia.answer(DeviceGetUtilizationRates=rates)
    sample, record = tree.take().records
    device = record.devices[1]
    assert (device.util_percent, device.jobs[0].util_percent, sample.system.gpus[1].ce_util) == (None, 70, 0)
    assert "the load" in device.problem and not sample.errors


@pytest.mark.parametrize(("listed", "problem"), [(DENIED, "Insufficient Permissions"), (running(99), "not visible")])
def test_a_gpu_with_unknown_processes_is_not_called_unused(tree, nvidia, listed, problem):
    nvidia.answer(DeviceGetComputeRunningProcesses=listed)
    device = devices(tree)[0]
    assert (device.jobs, device.util_percent) == (None, 90) and problem in device.problem


def test_a_client_of_mps_is_not_called_idle(tree, nvidia, jobs):
    nvidia.answer(
        DeviceGetComputeRunningProcesses=running(10, 13),
        DeviceGetMPSComputeRunningProcesses=running(10),
        DeviceGetProcessUtilization=loads((13, 90)),
    )
    assert [(job.job_id, job.util_percent) for job in devices(tree)[0].jobs] == [(0, 90), (7, None)]


def test_the_load_of_initialising_an_unused_gpu_is_not_recorded(tree, nvidia, jobs):
    nvidia.answer(DeviceGetPersistenceMode=pynvml.NVML_FEATURE_DISABLED)
    assert [device.util_percent for device in devices(tree)] == [None, 90, None, None]


def test_mig_instances_with_gpm(tree, mig):
    sample, record = tree.take().records
    assert [(d.index, d.uuid, d.mig, d.mig_profile, d.share, d.util_percent, d.jobs) for d in record.devices] == [
        (0, "MIG-big", True, "3g.40gb", 0.4286, 80, [GpuJob(7, None, 4 << 20)]),
        (0, "MIG-small", True, "1g.10gb", 0.1429, 0, []),
    ]
    assert mig.allocated == mig.freed == 4
    assert [(gpu.uuid, gpu.failing) for gpu in sample.system.gpus] == [("GPU-0", 0)]
    uses = [(p.pid, use.uuid, use.gpu_memory) for job in sample.jobs for p in job.processes for use in p.gpus]
    assert uses == [(10, "GPU-0", 4 << 20)]


@pytest.mark.parametrize(
    "answers",
    [
        {"GpmQueryDeviceSupport": Struct(isSupportedDevice=0)},
        {"GpmQueryDeviceSupport": pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)},
        {"GpmMigSampleGet": DENIED},
        {"GpmMetricsGet": UNSUPPORTED},
        {"DeviceGetGpuInstanceId": 1},  # two compute instances of one GPU instance
        {"DeviceGetGpuInstanceId": DENIED},
    ],
)
def test_mig_instances_without_a_load(tree, nvidia, mig, answers):
    nvidia.answer(**answers)
    found = devices(tree)
    assert [(device.util_percent, device.memory_kb) for device in found] == [(None, 10 << 20)] * 2
    assert all("Cannot read the load" in device.problem for device in found)
    assert mig.allocated == mig.freed


def test_a_gpm_metric_that_failed_or_is_impossible_is_absent(tree, mig):
    mig.percents = {1: float("nan"), 2: 250}
    assert [device.util_percent for device in devices(tree)] == [None, None]
    mig.percents, mig.code = {1: 0, 2: 0}, pynvml.NVML_ERROR_NOT_SUPPORTED
    assert [device.util_percent for device in devices(tree)] == [None, None]


def test_a_gpu_whose_mig_instances_are_denied_is_listed_whole_and_unknown(tree, nvidia, mig):
    nvidia.answer(DeviceGetMigDeviceHandleByIndex=DENIED)
    (device,) = devices(tree)
    assert (device.uuid, device.util_percent, device.memory_kb, device.jobs) == ("GPU-0", None, None, None)
    assert "MIG mode" in device.problem


def test_a_mig_instance_that_is_denied_is_listed_as_unknown_beside_the_others(tree, nvidia, mig):
    nvidia.answer(DeviceGetMigDeviceHandleByIndex=lambda _, index: {0: DENIED, 4: "small"}.get(index, NOT_FOUND))
    small, denied = devices(tree)
    assert (small.uuid, small.util_percent, small.problem) == ("MIG-small", 0, None)
    assert (denied.mig, denied.share, denied.util_percent, denied.jobs) == (True, None, None, None)
    assert denied.problem == "Cannot read a MIG instance: Insufficient Permissions"


def test_amd_engine_time_is_a_load_only_if_it_is_counted(tree, amd, jobs, monkeypatch):
    def loads_at(seconds, *engine_seconds):
        monkeypatch.setattr(time, "monotonic_ns", lambda: seconds * 10**9)
        amd["amdsmi_get_gpu_process_list"] = [
            {"pid": pid, "engine_usage": {"gfx": used * 10**9}, "memory_usage": {"vram_mem": GIB}}
            for pid, used in zip((10, 12), engine_seconds, strict=True)
        ]
        (device,) = devices(tree)
        percents = [job.util_percent for job in device.jobs]
        assert device.util_percent == 55 and bool(device.problem) == (None in percents)
        return percents

    assert loads_at(100, 0, 0) == loads_at(110, 0, 0) == [None, None]
    assert loads_at(120, 50, 0) == [None, None]
    assert loads_at(130, 55, 0) == [50, None]
    assert loads_at(140, 99, 1) == [None, None]  # more than the time that has passed
    assert loads_at(150, 99, 3) == [0, 20]
    assert loads_at(160, 99, 3) == [None, None]  # the GPU is busy with work that is not counted


@pytest.mark.parametrize("activity", ["N/A", 0xFFFF])
def test_amd_without_a_load_or_a_process_list(tree, amd, activity):
    amd["amdsmi_get_gpu_activity"] = {"gfx_activity": activity}
    del amd["amdsmi_get_gpu_process_list"]
    (device,) = devices(tree)
    assert (device.util_percent, device.jobs) == (None, None) and "the load" in device.problem


PERCENTS = st.none() | st.floats() | st.integers(0, 110)
USAGES = st.builds(GpuProcessUsage, PERCENTS, st.none() | st.integers(0, 2000))


@given(PERCENTS, st.dictionaries(st.integers(1, 5), USAGES))
def test_any_reading_gives_a_valid_entry_that_invents_no_load(percent, usage_by_pid):
    state = DeviceState(util_percent=percent, total_memory_kb=1000, usage_by_pid=dict(usage_by_pid))
    remove_impossible_values(state)
    entry = device_entry(0, state, {pid: Process(pid, 0, job=pid % 2) for pid in usage_by_pid})
    assert msgspec.json.decode(msgspec.json.encode(entry), type=GpuDevice) == entry
    assert all(0 <= (item.util_percent or 0) <= 100 for item in [entry, *entry.jobs])
    unknown_jobs = {pid % 2 for pid, usage in usage_by_pid.items() if usage.util_percent is None}
    assert all(job.util_percent is None for job in entry.jobs if job.job_id in unknown_jobs)


def test_a_driver_with_no_library_says_how_to_install_it(tree, monkeypatch):
    tree.write("dev/kfd", "")
    monkeypatch.setitem(sys.modules, "amdsmi", None)
    assert "pip install '.[amd]'" in tree.sample().errors[0].detail


@pytest.mark.parametrize(("slow_call", "expected_loads"), [("Init", []), ("Shutdown", [90] * 4)])
def test_a_driver_that_is_slow_to_open_or_close_makes_no_gpu_fail(tree, nvidia, slow_call, expected_loads):
    cards, released = GpuCards(tree.machine, timeout_seconds=3), threading.Event()
    assert len(cards.read().gpus) == 4
    finish = nvidia.open if slow_call == "Init" else nvidia.close
    nvidia.answer(**{slow_call: lambda: released.wait(60) and finish()})
    gpus = cards.read().gpus
    released.set()
    wait_for(lambda: nvidia.closed == 2, "the driver to be closed")
    assert [gpu.ce_util for gpu in gpus if not gpu.failing] == expected_loads == [gpu.ce_util for gpu in gpus]
