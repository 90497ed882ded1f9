"""Which source of jobs a command opens. `test_without_setup.py` has the answers of a real Slurm."""

import pytest

from collector.cli.reading import open_jobs
from collector.cluster.archive_source import ArchiveSource
from collector.config.site import Site
from collector.jobs.slurm_source import SlurmSource
from spool.merge.merge import merge
from tests.support import T0, drop, sample


@pytest.fixture
def environ(tmp_path):
    """A machine that has Slurm's commands. None of them is run."""
    for name in ("sacct", "squeue"):
        (tmp_path / name).touch(0o755)
    (tmp_path / "slurm.conf").write_text("ClusterName=lab\n")
    (tmp_path / "site.toml").touch()
    return {
        "PATH": str(tmp_path),
        "SLURM_CONF": str(tmp_path / "slurm.conf"),
        "JOBSPOOL_CONFIG": str(tmp_path / "site.toml"),
        "XDG_STATE_HOME": str(tmp_path),
    }


def test_the_default_root_hides_slurm_only_if_it_has_records(environ):
    site = Site.find(None, None, None, environ)
    (site.root / "spool/c1").mkdir(parents=True)
    assert isinstance(open_jobs(site), SlurmSource)
    merge(site.store, "lab", T0, flush=True)
    assert site.store.archive.exists() and isinstance(open_jobs(site), SlurmSource)
    drop(site.root, "c1", "a.jsonl", sample())
    assert isinstance(open_jobs(site), ArchiveSource)
    merge(site.store, "lab", T0, flush=True)
    assert isinstance(open_jobs(site), ArchiveSource)


def test_a_root_that_was_named_is_read_even_if_it_is_empty(environ, tmp_path):
    (tmp_path / "root/archive").mkdir(parents=True)
    assert isinstance(open_jobs(Site.find(tmp_path / "root", None, None, environ)), ArchiveSource)
    (tmp_path / "root/archive/.jobspool-archive").touch()
    for config in ('root = "root"', 'folders.archive = "root/archive"'):
        (tmp_path / "site.toml").write_text(config)
        assert isinstance(open_jobs(Site.find(None, None, None, environ)), ArchiveSource)
