"""The `gpu` record: the load of a node's GPUs and MIG instances. An absent field is unknown.

Sonar's `sample` has no MIG instances, and cannot tell a load of zero from one that could not be read.
"""

from spool.records.base import NodeAttributes, RecordStruct, Ufloat, Uint


class GpuJob(RecordStruct):
    """The processes of one job on one device. Job 0 stands for all processes outside jobs."""

    job_id: Uint
    util_percent: Ufloat | None = None
    memory_kb: Uint | None = None


class GpuDevice(RecordStruct):
    """A whole GPU, or one MIG instance. A GPU in MIG mode is listed as its instances, if they can be read."""

    #: The index of the whole GPU, as in `sample` records.
    index: Uint
    uuid: str | None = None
    mig: bool = False
    #: As in `3g.40gb`.
    mig_profile: str | None = None
    #: The device's share of the whole GPU's compute units, from 0 to 1. It is 1 for a whole GPU.
    share: Ufloat | None = None
    #: The load, as a percentage of this device.
    util_percent: Ufloat | None = None
    memory_kb: Uint | None = None
    total_memory_kb: Uint | None = None
    #: Empty if the device has no process, and absent if its processes cannot be listed.
    jobs: list[GpuJob] | None = None
    #: Why a value is absent.
    problem: str | None = None


class Gpus(NodeAttributes):
    devices: list[GpuDevice] = []
