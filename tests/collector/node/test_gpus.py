"""No GPU is needed: the functions of NVIDIA's real module are replaced, and AMD's module is a fake."""

import sys
import threading
from types import SimpleNamespace as Struct

import pynvml
import pytest

from collector.node.gpu.cards import GpuCards

GIB = 1 << 30


@pytest.fixture
def nvidia(tree, monkeypatch):
    """Fake four GPUs. Return a dict in which a test can put, by index, a function that each query calls first."""
    tree.write("proc/driver/nvidia/gpus/0/information", "")
    faults = {}

    def answer(name, value):
        def query(card=None, *_):
            faults.get(card, lambda: None)()
            return value(card) if callable(value) else value

        monkeypatch.setattr(pynvml, name, query)

    def unsupported(card):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    for name, value in {
        "nvmlInit": None,
        "nvmlDeviceGetCount": 4,
        "nvmlDeviceGetHandleByIndex": lambda card: card,
        "nvmlDeviceGetUUID": lambda card: f"GPU-{card}",
        "nvmlDeviceGetName": "A100",
        "nvmlDeviceGetArchitecture": pynvml.NVML_DEVICE_ARCH_AMPERE,
        "nvmlSystemGetCudaDriverVersion": 12040,
        "nvmlDeviceGetMemoryInfo": Struct(total=40 * GIB, used=10 * GIB),
        "nvmlDeviceGetUtilizationRates": Struct(gpu=90, memory=3),
        "nvmlDeviceGetPerformanceState": 0,
        "nvmlDeviceGetPowerUsage": 249_600,
        "nvmlDeviceGetPowerManagementLimitConstraints": [100_000, 400_000],
        "nvmlDeviceGetFanSpeed": unsupported,
        "nvmlDeviceGetComputeRunningProcesses": lambda card: (
            [Struct(pid=10, usedGpuMemory=4 * GIB)] if card == 1 else []
        ),
        "nvmlDeviceGetProcessUtilization": [Struct(pid=10, smUtil=80), Struct(pid=10, smUtil=60)],
    }.items():
        answer(name, value)
    return faults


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
    yield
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

    cards, recovered = GpuCards(tree.machine, timeout_seconds=1), threading.Event()
    cards.read()
    nvidia[2] = recovered.wait if hangs else lost
    for _ in range(2):
        snapshot = cards.read()
        assert [(gpu.uuid, gpu.failing) for gpu in snapshot.gpus] == [(f"GPU-{n}", n == 2) for n in range(4)]
        assert len(snapshot.problems) == 1 and 10 in snapshot.usage_by_pid
    recovered.set()


def test_a_library_without_a_driver_is_not_an_error(tree):
    assert GpuCards(tree.machine).read() == ([], {}, [])
    tree.write("proc/driver/nvidia/gpus/0/information", "")
    assert GpuCards(tree.machine).read().problems == []


def test_a_driver_with_no_library_says_how_to_install_it(tree, monkeypatch):
    tree.write("dev/kfd", "")
    monkeypatch.setitem(sys.modules, "amdsmi", None)
    assert "pip install '.[amd]'" in tree.sample().errors[0].detail
