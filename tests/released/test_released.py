"""What earlier versions stored must open whole, and what they offered must still be there. Never change their files."""

import json
import re
import tarfile

import pytest

from tests.released.interface import answers, columns, interface
from tests.support import DATA, Jobspool, sealed

DIRECTORIES = sorted((DATA / "released").iterdir())


@pytest.fixture(params=DIRECTORIES, ids=lambda directory: directory.name)
def release(request):
    return request.param


@pytest.fixture
def site(release, tmp_path):
    with tarfile.open(release / "site.tar.xz") as tar:
        tar.extractall(tmp_path, filter="tar")
    directory = tmp_path / "site"
    jobspool = Jobspool(directory, re.sub(r"(?s)\[targets.*", "", (directory / "jobspool.toml").read_text()))
    return jobspool, json.loads((directory / "expected.json").read_text())


def test_the_archive_spool_and_state_open_whole_and_go_on(site):
    jobspool, expected = site
    jobspool("verify")
    assert answers(jobspool) == expected["answers"]
    jobspool("collect", "--flush")
    jobspool("verify")
    now, before = (
        sorted(line for line in lines if '"heartbeat"' not in line)
        for lines in ([line.decode() for line in sealed(jobspool.root)], expected["answers"]["records"])
    )
    assert [line for line in now if line in before] == before
    # A later release may correct an attempt with a new revision, but it finds no other attempts.
    added = [json.loads(line)["data"] for line in now if line not in before and '"type":"usage"' not in line]
    old = [json.loads(line)["data"] for line in before]
    attempt_ids = {data["attributes"]["id"] for data in old if data["type"] == "lifecycle"}
    assert all(data["type"] == "lifecycle" and data["attributes"]["id"] in attempt_ids for data in added)


def test_the_export_is_imported_whole(site, jobspool):
    directory, expected = site[0].root.parent, site[1]
    jobspool("import", directory / "export", "--key", directory / "key.pub")
    assert [line.decode() for line in jobspool.lines("--type", "sample,lifecycle,hardware,queue")] == expected[
        "exported"
    ]


@pytest.mark.parametrize("path", sorted((DATA / "columns").iterdir()), ids=lambda path: path.stem)
def test_released_columns_keep_their_places_and_types(site, path):
    now = columns(site[0])
    for name, text in json.loads(path.read_text()).items():
        released = text.split()
        assert now[name].split()[: len(released)] == released, name


def test_the_csv_of_lifecycles_has_no_lists_of_objects(site):
    header = site[0]("lifecycle", "--format", "csv").stdout.decode().splitlines()[0].split(",")
    assert "submit_line" in header
    assert {"steps", "hooks", "events", "periods"}.isdisjoint(header)


def test_nothing_public_has_gone(release, site):
    now = interface(site[0])
    assert set((release / "interface.txt").read_text().splitlines()) - now == set()
    # These are read from pages and output, so a change to those could leave them out of the next release's list.
    assert {"web /jobs sort", "web /jobs/* attempt", "json job 7 job_id", "prometheus jobspool_source_up"} <= now
