"""`setup --self-service`, and keeping secrets out of what users can read."""

import os
import shutil
import subprocess

import pytest

from collector.config.load import load
from collector.config.site import Site
from collector.health.doctor_secrets import check_secrets
from tests.collector.self_service.access_site import ANN, SERVICE_USER, access_site
from tests.support import COMMAND


@pytest.fixture
def site():
    with access_site() as site:
        shutil.rmtree(site.root)
        site.config.unlink()
        yield site


def setup(site, path=None, code=0):
    options = ["--into", site.directory, "--root", site.directory / "var", "--user", SERVICE_USER, "--cluster", "lab"]
    command = [*COMMAND, "setup", *options, "--self-service", path or site.root]
    done = subprocess.run(command, capture_output=True, text=True, umask=0o077)
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


def indented_lines(printed, heading):
    """The lines of the block that follows the paragraph with this text."""
    return [line.strip() for line in printed.partition(heading)[2].split("\n\n")[1].splitlines()]


def test_a_new_site_works_at_once_and_a_user_can_load_its_config(site):
    printed = setup(site)
    assert f"Created  {site.root}\n" in printed and f"JOBSPOOL_CONFIG={site.config}" in printed
    assert "To turn self-service on" not in printed and "Not all users" not in printed
    assert not site.run_pass(ANN).problems and site.readers(ANN) == {"ann"} and not site.doctor()
    assert f"Kept     {site.root}\n" in setup(site)

    (site.directory / "private").mkdir(0o700)
    with site.config.open("a") as config:
        config.write('[targets.a]\nto = "/out"\nsign = "private/key"\n')
        config.write('[publishers.b]\nurl = "https://b"\nuser = "u"\npassword_file = "private/password"\n')
    settings = site.users.run_as(ANN.uid, lambda: site.load().config.self_service)
    assert (settings.path, settings.access) == (str(site.root), "owner")


@pytest.mark.parametrize("text", ['cluster = "lab"\n', '[merge]\n[self_service]\n#path = "/example"\n'])
def test_an_existing_config_is_kept_and_the_printed_steps_turn_the_feature_on(site, text):
    site.config.write_text(text)
    site.config.chmod(0o600)
    printed = setup(site)
    assert site.config.read_text() == text
    site.config.write_text(text + "\n".join(indented_lines(printed, "To turn self-service on")))
    subprocess.run("\n".join(indented_lines(printed, "Not all users")), shell=True, check=True)
    assert site.users.run_as(ANN.uid, lambda: load(site.config).self_service.path) == str(site.root)


def test_setup_names_the_secrets_in_a_config_and_a_path_that_differs(site):
    site.config.write_text('[self_service]\npath = "/old"\n[targets.a]\nto = "sftp://u:hunter2@host/out"\n')
    printed = setup(site)
    assert indented_lines(printed, "move the secrets") == ["targets.a.to"] and "hunter2" not in printed
    assert indented_lines(printed, "Delete /old.") == [f'path = "{site.root}"']


def test_a_directory_with_other_files_is_refused(site):
    before = os.listdir(site.directory)
    assert "is not empty" in setup(site, site.directory, code=2)
    assert os.listdir(site.directory) == before


def secret_warnings(site):
    return [finding.detail for finding in check_secrets(Site.find(site.directory, site.config, None, {}))]


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('[targets.a]\nto = "sftp://u:hunter2@host/out"', "targets.a.to"),
        ('[targets.a]\nto = "s3://hunter2@bucket/out"', "targets.a.to"),
        ('[targets.a]\nto = "s3://bucket"\nendpoint = "https://u:hunter2@s3"', "targets.a.endpoint"),
        ('[inboxes.a]\npath = ":sftp,host=h,pass=hunter2:in"', "inboxes.a.path"),
        ('[inboxes.a]\npath = "s,secret_access_key=hunter2:in"', "inboxes.a.path"),
        ('[queue]\nagent_url = "https://h/?token=hunter2"', "queue.agent_url"),
        ('[queue]\nagent_url = "https://chat/hooks/hunter2hunter2hunter2"', "queue.agent_url"),
        ('[samplers]\nbmc = { admin_password = "hunter2" }', "samplers.bmc.admin_password"),
        ('[publishers.a]\nurl = "https://h"\nuser = "u"\npassword_env = "hunter2!"', "publishers.a.password_env"),
        ('[targets.a]\nto = "sftp://u@host:22/out@2"', None),
        ('[publishers.a]\nurl = "https://h:9200"\nuser = "u"\npassword_env = "SEARCH_PASSWORD"', None),
        ('[self_service]\nleaders = { cell_env = ["ann.lee"], token = ["bob"] }', None),
    ],
)
def test_doctor_warns_of_a_secret_in_a_config_that_every_user_can_read(site, text, key):
    site.config.write_text(text)
    site.config.chmod(0o644)
    warnings = secret_warnings(site)
    assert [warning.split()[0] for warning in warnings] == ([key] if key else []) and "hunter2" not in str(warnings)
    site.config.chmod(0o640)
    assert not secret_warnings(site)


@pytest.mark.parametrize(
    "text",
    [
        *(
            f'[targets.a]\nto = "/out"\n{key} = "keys/a"'
            for key in ("sign", "pseudonymize", "ssh_key", "rclone_config")
        ),
        '[publishers.a]\nurl = "https://h"\nuser = "u"\npassword_file = "keys/a"',
        '[publishers.a]\nurl = "https://h"\napi_key_file = "keys/a"\nca_file = "keys/public"',
        '[publishers.a]\nurl = "https://h"\ncert_file = "keys/a"',
        '[publishers.a]\nurl = "https://h"\ncert_file = "keys/public"\nkey_file = "keys/a"',
    ],
)
def test_doctor_warns_of_a_secret_file_only_if_every_user_can_reach_and_read_it(site, text):
    site.config.write_text(text)
    keys = site.directory / "keys"
    keys.mkdir()
    for name in ("a", "public"):
        (keys / name).touch()
        (keys / name).chmod(0o644)
    for directory_mode, file_mode, count in ((0o711, 0o644, 1), (0o750, 0o644, 0), (0o755, 0o640, 0)):
        keys.chmod(directory_mode)
        (keys / "a").chmod(file_mode)
        assert [f"{keys}/a " in warning for warning in secret_warnings(site)] == [True] * count
