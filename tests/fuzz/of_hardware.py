"""Fuzz targets for hardware logs, sensor files and register maps."""

import copy

from collector.hardware import ipmi, mlxlink, redfish, sedc, xids  # noqa: F401 (or they would not be instrumented)
from collector.hardware.context import Context
from collector.hardware.files import HardwareFileReader
from collector.hardware.locations import node_map
from collector.hardware.registers import Decoder, load_map
from collector.lifecycle.clock import Clock
from spool.errors import UsageError
from spool.text import decode_text
from tests.fuzz.oracles import assert_archivable, is_slow_toml, saved, target
from tests.support import DATA, line_of

_DECODER = Decoder()
_XID = "Jun 15 15:00:00 g1 kernel: [ 5.5] NVRM: Xid (PCI:0000:3b:00): 79, pid=12, name=a.out, fell off the bus\n"
_HWERR = "2025-06-15T15:00:00+02:00 HWERR[c0-0c0s1a0n1][5]:0x0b11:Correctable:Info1=0x8000000000000010:Info2=0x0\n"
_KILL = (
    "3,9,5000000,-;oom-kill:constraint=CONSTRAINT_MEMCG,task_memcg=/slurm/uid_5/job_7,task=a\n"
    "1750000000.5 c1 kernel: message repeated 2 times: [ Killed process 9 (a) total-vm:9kB, anon-rss:5kB]\n"
)
_NOTICES = (
    "okt. 26 02:30:00 n1 kernel: {1}[Hardware Error]: event severity: fatal\n"
    "okt. 26 02:10:00 n1 kernel: [ 5.5] NVRM: The NVIDIA GPU 0000:4b:00.0\n  NVRM: fallen off the bus\n"
    "n1: Memory failure: 0x5: Sending SIGBUS to a:12 due to hardware memory corruption\n"
    '{"__REALTIME_TIMESTAMP":"5000000","SYSLOG_IDENTIFIER":"kernel","MESSAGE":"a invoked oom-killer: "}\n'
)
_RETYPED = (DATA / "hardware/kernel_lines_retyped.log").read_text().splitlines(keepends=True)


def _read(*files, decoder=_DECODER, nodes=None):
    file_reader = HardwareFileReader(
        decoder, Context("lab", "c1", Clock.named("Europe/Oslo"), nodes=nodes or {}), 1 << 20
    )
    for data in files:
        for record in file_reader.read(saved("hardware.log", data), str.encode):
            assert_archivable(record)


@target(_XID, _HWERR, _KILL, _NOTICES, *("".join(_RETYPED[a:b]) for a, b in ((0, 4), (4, 11), (11, 19), (19, 22))))
def kernel_log(data):
    _read(data)


@target(
    'applies = { kind = "hwerr", code = [0xb11] }\nregister = "Info1"\n[fields]\nup = 63\nlanes = "15:8"\n'
    'state = { bits = "5:0", values = "states", null = 0x3f, when = { up = true } }\n'
    'errors = { bits = "23-0", flags = { 4 = "CRC" } }\n[values.states]\n0x10 = "L0"\n'
    '[[cases]]\npattern = "1x xxxx"\nset.severity = "warning"\nset.count = 5\nfields.corrected_count = "31:24"\n'
)
def register_map(data):
    if is_slow_toml(data):
        return
    decoder = copy.copy(_DECODER)
    try:
        decoder._maps = [*decoder._maps, load_map(saved("site.toml", data))]
    except UsageError:
        return
    _read(_HWERR.encode(), decoder=decoder)


@target('xid,name,severity\n79,"Fell off, the bus",fatal\n13.0,Exception,\n')
def xid_catalogue(data):
    _read(data, _XID.encode())


@target("10.0.0.1 nid00005 c0-0c0s1n1 # a node\nx1000c0s0b0n0,nid001000\n")
def place_names(data):
    _read(_HWERR.encode(), nodes=node_map(decode_text(data).splitlines()))


_READINGS = "ts,source,id,value\n2025-06-15 15:00:00.5+02,c0-0c0s1n1,991,21.5\n2025-06-15 15:00:01,c0-0,992,\\N\n"


@target(_READINGS, " id | name | unit\n----+----\n 991 | CC_T_MCU_TEMP | degC\n(1 row)\n")
def sedc_dump(data):
    _read(data, _READINGS.encode())


_SENSOR = {"Timestamp": "2025-06-15T15:00:00Z", "Location": "x1c0s0b0n0", "PhysicalContext": "CPU", "Index": 1}
_TELEMETRY = {"MessageId": "CrayTelemetry.Power", "Oem": {"Sensors": [_SENSOR | {"Value": "21.5"}]}}
_ALERT = {"MessageId": "A.1.0.Hot", "EventTimestamp": "2025-06-15T15:00:00Z", "MessageArgs": ["a", 5], "EventId": 1}
_ALERT |= {"OriginOfCondition": {"@odata.id": "/redfish/v1/Systems/Node1"}}
_EVENTS = line_of({"Context": "x1c0s0b0", "Events": [_TELEMETRY, _ALERT]})


@target(_EVENTS, line_of({"RegistryPrefix": "A", "Messages": {"Hot": {"Message": "%1 is %2", "Severity": "OK"}}}))
def redfish_events(data):
    _read(data, _EVENTS)


@target(
    "Inlet Temp | 04h | ok | 7.1 | 21 degrees C\nFan | 5.5 RPM, Lower | lcr\n",
    "PS1 | 0x1 | discrete | 0x0100 | na | na | na | na | na | na\n",
)
def ipmi_rows(data):
    _read(data)


@target(
    DATA / "hardware/mlxlink_retyped.json",
    "$ mlxlink -d mlx5_0 -p 1 -c\nOperational Info\nState : \x1b[32mActive\x1b[0m\nSpeed : 200G\nWidth : 4x\n"
    "Time Since Last Clear [Min] : 5.5\nRaw Physical BER : 15E-255\nRaw Physical Errors Per Lane : 1,2\n",
)
def mlxlink_report(data):
    _read(data)
