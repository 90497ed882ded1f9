"""Small files as editors and spreadsheets save them."""

import gzip
import os
import time

import pytest

from collector.config.load import load
from collector.hardware import xids
from collector.hardware.context import Context
from collector.hardware.locations import node_map
from collector.hardware.registers import Decoder
from collector.node.jobfile import parse_job_file
from spool.errors import UsageError
from tests.support import DATA

MAP = 'applies = {}\nregister = "r"\n[fields]\nstate = { bits = "3:0", values = { 1 = "prêt" } }\n'


@pytest.mark.parametrize("name", ["formats/legacy.log", "formats/json.log", "01-success/jobstate.log"])
def test_a_followed_log_with_cr_alone_is_kept_and_the_cause_is_named(jobspool, tmp_path, name):
    data = (DATA / "condor" / name).read_bytes().replace(b"\n", b"\r")
    (tmp_path / "a.log").write_bytes(data)
    os.utime(tmp_path / "a.log", (0, time.time() - 3600))
    jobspool.configure(f'[follow]\nlogs = ["{tmp_path}/a.log"]')
    assert "a.log line 1: the lines end in CR instead of LF" in jobspool("collect", code=3).stderr
    assert [path.read_bytes() for path in jobspool.root.glob("rejected/*.data")] == [data + b"\n"]


@pytest.mark.parametrize("name", ["kv", "spank"])
def test_a_job_file_with_cr_alone(name):
    assert parse_job_file((DATA / f"ldms/jobfile_{name}").read_text().replace("\n", "\r"))[:2] == (4242, 1000)


@pytest.mark.parametrize(
    ("text", "words"), [('root =\xa0"a"', "no-break space"), ("root = \u201ca\u201d", "left double quotation mark")]
)
def test_a_config_names_the_character_that_only_looks_right(tmp_path, text, words):
    (tmp_path / "c.toml").write_bytes(text.encode())
    with pytest.raises(UsageError, match=f"line 1.*{words}"):
        load(tmp_path / "c.toml")


@pytest.mark.parametrize("data", [MAP.replace("\n", "\r").encode(), MAP.encode("utf-16")])
def test_a_register_map(tmp_path, data):
    (tmp_path / "m.toml").write_bytes(data)
    assert Decoder([tmp_path]).decode({"r": 1}, {}) == {"state": "prêt"}


def test_a_packed_register_map_that_is_cut_short_is_refused(tmp_path):
    (tmp_path / "m.toml").write_bytes(gzip.compress(MAP.encode())[:-4])
    with pytest.raises(UsageError, match="truncated"):
        Decoder([tmp_path])


@pytest.mark.parametrize(
    "text", ["Our Xids\n\nName;XID\nGone;79\n", "sep=,\nxid,name\n  \n7.9E+01,Gone\n", '"name"\t"xid"\r\nGone\t79\r\n']
)
def test_a_catalogue_of_xids(text):
    context = Context(add_error=pytest.fail)
    assert xids.recognises(text) and not list(xids.read(iter(text.splitlines(keepends=True)), context))
    assert context.names == {"xid": {79: {"name": "Gone"}}}


def test_a_role_in_a_list_of_places_is_no_name():
    assert node_map(["compute,c0-0c0s1n0,nid4", "compute,c0-0c0s1n1,nid5"]) == {
        "c0-0c0s1n0": "nid4",
        "c0-0c0s1n1": "nid5",
    }
