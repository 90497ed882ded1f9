"""Fuzz targets for the config, durations and sizes, keys, secrets, ACLs, installed units and WorkQueue elements."""

import math
from contextlib import suppress
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from collector.config.load import load
from collector.config.schema import Config
from collector.config.secrets import keys_with_secrets, secret_files
from collector.config.site import Site
from collector.export.receipts import private_key, public_key
from collector.notify.secrets import webhook_url
from collector.queue.elements import read_elements
from collector.queue.engine import round_to_two_digits, summarise
from collector.self_service.acl import nfs4
from collector.setup.files import installed_user
from collector.setup.first_release import is_from_first_release
from collector.units import Age, Bytes, Seconds, StorageSize
from spool.errors import UsageError
from spool.intake.unpack import CorruptError
from spool.records.times import moment
from spool.text import decode_text
from tests.fuzz.oracles import assert_archivable, is_slow_toml, saved, target
from tests.support import T0, line_of


@target(
    'root = "var"\ncluster = "fox"\n[aliases]\nf = "fox"\n[folders]\nspool = "s"\n[limits]\nrecord_size = "64M"\n',
    '[slurm]\nenabled = "auto"\ninterval = 60\n[prune]\nkeep = { sample = "180d" }\nmax_size = "2T"\n',
    '[samplers]\nnetdev = { interval = "10s", exclude = "lo" }\n[queue]\npriority_bands = [0, 10]\n',
    '[targets.a]\nto = "out"\nstart = 2026-01-01T00:00:00Z\n[publishers.b]\nurl = "https://search.example:9200"\n',
)
def config(data):
    if is_slow_toml(data):
        return
    path = saved("jobspool.toml", data)
    try:
        found = load(path)
    except UsageError as error:
        assert str(error).startswith(f"{path}: ")
        return
    site = Site(found, path, Path("root"), {})
    assert site.store.limits.record_bytes > 0 and 0 < found.agent.interval < math.inf
    assert "\0" not in str(site.path(found.root or ""))
    assert all(secret_files(found).values())


@target("https://u:p@chat.example:8443/hooks/abcdefghijklmnopqrstu?token=1\n", "http://[::1]/a\r\n")
def secret(data):
    """The data is a file with a webhook's URL, and also a value of the config that is searched for secrets."""
    path = saved("secret", data)
    value = decode_text(data[:1000])  # the search is not linear, but only the administrator writes the config
    settings = {"notify": {"admins": {"webhook_file": str(path)}}, "queue": {"agent_url": value}}
    site = Site(msgspec.convert(settings, Config), None, Path("root"), {})
    assert set(keys_with_secrets(site.config)) <= {"queue.agent_url"}
    with suppress(UsageError):
        url = webhook_url(site, "webhook_file")
        assert url.startswith("http") and url.isascii() and url.split() == [url]


@target(nfs4.encode([nfs4.Entry(0, 0, 0x1F01FF, "OWNER@"), nfs4.Entry(1, 0x40, 0x21, "ann@lab.example")]))
def nfs4_acl(data):
    entries = nfs4.decode(data)
    assert nfs4.decode(nfs4.encode(entries)) == entries


@target("[Service]\nUser=jobspool\nEnvironment=PATH=/bin\nReadWritePaths=-/root -/tmp\n")
def installed_unit(data):
    unit = saved("etc/jobspool-collect.service", data)
    user = installed_user(unit.parent)
    assert user is None or user.isprintable()
    site = Site(Config(), None, Path("/root"), {})
    assert not is_from_first_release(site, unit.name, decode_text(data), "User=jobspool\n")


@target("30s", "1.5 h", "-2d", "64MiB", "180")
def quantity(data):
    for kind in (Seconds, Bytes, Age, StorageSize):
        try:
            found = kind.parse(decode_text(data))
        except ValueError:
            continue
        assert abs(found) < 2**63 and found.to_text()


_KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))


@target(
    *(_KEY.private_bytes(Encoding.PEM, form, NoEncryption()) for form in (PrivateFormat.PKCS8, PrivateFormat.OpenSSH)),
    _KEY.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH),
    _KEY.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo),
)
def key_file(data):
    path = saved("key", data)
    with suppress(UsageError):
        assert len(public_key(path)) == 64
    with suppress(UsageError):
        assert len(private_key(path).sign(b"")) == 64


_ELEMENT = {"Status": "Available", "Jobs": 10, "Priority": 1.5, "ChildQueueUrl": "http://a.example", "ParentFlag": 1}
_ELEMENT |= {"SiteWhitelist": ["A", "B"], "Inputs": {"block": ["A"]}, "ParentData": {"block": None}}


@target(
    line_of([_ELEMENT, _ELEMENT | {"Jobs": "3"}]),
    line_of({"elements": [_ELEMENT]}),
    line_of(_ELEMENT) + b"\n" + line_of({"WMCore.WorkQueue.DataStructs.WorkQueueElement.WorkQueueElement": _ELEMENT}),
)
def queue_elements(data):
    try:
        elements = list(read_elements(data, len))
    except (ValueError, CorruptError):
        return
    for band in (None, round_to_two_digits):
        queue = summarise(elements, moment(T0), "lab", band)
        assert sum(work.num_elem or 0 for work in queue.workByStatus.values()) == len(elements)
        assert_archivable(queue)
