import re
import tomllib
from pathlib import Path

import msgspec
import pytest

from collector.config.load import keys, load
from collector.config.reference import generated
from collector.config.schema import Config
from collector.config.section import Section
from collector.config.site import Site
from collector.units import Quantity
from spool.errors import UsageError
from tests.support import REPO


def loaded(tmp_path, data):
    (tmp_path / "c.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return load(tmp_path / "c.toml")


def test_the_example_shows_every_key_with_its_default(tmp_path):
    assert {path: (REPO / path).read_text() for path in generated()} == generated(), "run `make docs`"
    example = (REPO / "conf/jobspool.toml").read_text()
    assert loaded(tmp_path, example) == Config(root="/var/lib/jobspool")
    uncommented = re.sub(r"^#(?=[a-z\[])", "", example, flags=re.MULTILINE)
    config, document = loaded(tmp_path, uncommented), tomllib.loads(uncommented)
    for key, kind in keys():
        written, value, default = document, config, Config()
        for name in key.split("."):
            written, value, default = written[name], getattr(value, name), getattr(default, name)
        is_section = isinstance(kind, type) and issubclass(kind, Section)
        if not is_section and isinstance(default, bool | int | Quantity):
            assert value == default, key


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[slurm]\nintervall = 5", "Unknown key slurm.intervall. Did you mean slurm.interval?"),
        ("[folow]\nlogs = []", "Did you mean follow?"),
        ("grace = 5", "Did you mean merge.grace?"),
        ('[merge]\ngrace = "soon"', "merge.grace: Invalid duration 'soon'"),
        ("[merge]\ninterval = 0", "must be greater than zero"),
        ('[follow]\nlogs = "a.log"', "follow.logs: Expected a list"),
        ('[prune.keep]\nsamples = "9d"', "Did you mean prune.keep.sample?"),
        ("[prune]\nmax_size = '0G'", "must be greater than zero"),
        ("[prune.keep]\nsample = '6M'", "Invalid age '6M'"),
        ("[merge]\ngrace = -1", "must not be negative"),
        ("root = ", "column"),
        ("[targets]\na = { to = 'x' }\nb = {}", "targets.b: Object missing required field to"),
        ("[targets]\na = 'x'", "targets.a: Expected a table, got text in quotes"),
        ("[samplers]\nmeminfo = true", "samplers.meminfo: Expected a table, got true or false"),
        ("[samplers.netdev]\nexclude = ['lo']", "samplers.netdev.exclude: Expected text in quotes, a number, true or"),
        ("[notify.addresses]\nann = 1", "notify.addresses.ann: Expected text in quotes, got a whole number"),
        ("[publishers.mq]\nurl = 'x'", "publishers.mq: Invalid url"),
        ("[notify.idle.partitions]\ngpu = { below_percent = 0 }", "notify.idle.partitions.gpu.below_percent: "),
        ("[targets]\n'a b' = { to = 'x' }", "targets: Invalid name of an entry. Use up to 64 letters"),
        ("[targets.a]\nlayout = 'csv'", 'targets.a.layout: Invalid value "csv". Use one of "archive", "sonar"'),
        ("[slurm]\nenabled = 'true'", 'slurm.enabled: Invalid value "true". Use one of "auto", true, false'),
        ("[notify.admins]\nevents = ['outage', 'fire']", 'events: Invalid value "fire". Use one of "outage"'),
    ],
)
def test_an_error_names_the_file_the_key_and_the_fix(tmp_path, text, message):
    with pytest.raises(UsageError, match="c.toml: .*" + re.escape(message)):
        loaded(tmp_path, text.replace("root = ", "root = ?"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_means_the_same(tmp_path, encoding):
    config = loaded(tmp_path, 'root = "/søk"\r\n[merge]\r\ngrace = "2m"'.encode(encoding))
    assert (config.root, config.merge.grace) == ("/søk", 120)


def test_a_latin_1_byte_in_a_comment_changes_no_value(tmp_path):
    assert loaded(tmp_path, b"# M\xfcller\n" + 'root = "/café"'.encode()).root == "/café"


def test_a_latin_1_byte_in_a_value_is_an_error_that_names_the_key(tmp_path):
    with pytest.raises(UsageError, match=r"folders.spool is not valid UTF-8: '/caf\\xe9'"):
        loaded(tmp_path, '[folders]\nspool = "/café"'.encode("latin-1"))


def test_options_override_the_environment_which_overrides_the_config(tmp_path):
    loaded(tmp_path, 'root = "from-config"')
    environ = {"JOBSPOOL_CONFIG": str(tmp_path / "c.toml")}
    assert Site.find(None, None, None, environ).root == tmp_path / "from-config"
    environ["JOBSPOOL_ROOT"] = "/from-environment"
    assert Site.find(None, None, None, environ).root == Path("/from-environment")
    assert Site.find(Path("/from-option"), None, None, environ).root == Path("/from-option")


def test_with_slurm_the_cluster_name_never_falls_back_to_the_host_name(tmp_path):
    (tmp_path / "squeue").touch(0o755)
    environ = {"PATH": str(tmp_path), "SLURM_CONF": str(tmp_path / "slurm.conf")}

    def site(config=None, option=None, **changes):
        return Site(config or Config(), None, tmp_path, environ | changes, option)

    with pytest.raises(UsageError, match="Set `cluster`"):
        assert site().cluster
    (tmp_path / "slurm.conf").write_text("# ClusterName=old\nInclude name.conf\n")
    (tmp_path / "name.conf").write_text("clustername = Fox # ours\r\n")
    assert (site().cluster, site(Config(cluster="mine")).cluster, site(option="given").cluster) == (
        "fox",
        "mine",
        "given",
    )
    assert site(PATH="/nowhere").cluster == site().node
    assert not site(msgspec.convert({"slurm": {"enabled": False}}, Config)).has_slurm


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("slurm.conf", "", "No ClusterName found"),
        ("slurm.conf", "ClusterName=wolf", "from fox to wolf"),
        ("c.toml", "[slurm]\nenabled = false", "from fox to "),
    ],
)
def test_a_reload_never_changes_or_loses_the_cluster_name(tmp_path, file, text, message):
    (tmp_path / "squeue").touch(0o755)
    (tmp_path / "slurm.conf").write_text("ClusterName=fox")
    (tmp_path / "c.toml").touch()
    environ = {"PATH": str(tmp_path), "SLURM_CONF": str(tmp_path / "slurm.conf")}
    site = Site.find(tmp_path, tmp_path / "c.toml", None, environ)
    assert site.cluster == site.reloaded().cluster == "fox"
    (tmp_path / file).write_text(text)
    with pytest.raises(UsageError, match=message):
        site.reloaded()
