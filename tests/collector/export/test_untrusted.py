"""Importing an export that is damaged, forged or from an unexpected site."""

import hashlib
import json
import shutil
import subprocess

import pytest

from tests.support import T0, Jobspool, drop, envelope, line_of, need, sample, sealed

HOURS = [sample(seconds=T0 + hour * 3600) for hour in range(3)]
MIDDLE, RECEIPT = "lab/2025/06/15/16", "_journal/lab/000/000002.json"


def site(directory, cluster):
    directory.mkdir()
    return Jobspool(directory, f'cluster = "{cluster}"\n[slurm]\nenabled = false\n')


def fill(sender, *lines):
    sender("import", "-", input=b"\n".join(lines))


def key_pair(path):
    need("ssh-keygen")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path


@pytest.fixture
def out(jobspool, tmp_path):
    fill(jobspool, *HOURS)
    jobspool("export", tmp_path / "out")
    return tmp_path / "out"


@pytest.fixture
def centre(tmp_path):
    return site(tmp_path / "centre", "centre")


def rewrite(out, change):
    """Change the middle hour's manifest as its sender could, with the right hash in the receipt."""
    path = out / MIDDLE / "manifest.000002.json"
    manifest, receipt = json.loads(path.read_text()), json.loads((out / RECEIPT).read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))
    (out / RECEIPT).write_text(json.dumps(receipt | {"manifest_sha256": hashlib.sha256(path.read_bytes()).hexdigest()}))


def flip(out):
    data = bytearray((part := out / MIDDLE / "sample.000002.jsonl.zst").read_bytes())
    data[20] ^= 1
    part.write_bytes(data)


def link(out):
    (out / MIDDLE).rename(out.parent / "elsewhere")
    (out / MIDDLE).symlink_to(out.parent / "elsewhere")


DAMAGE = {
    "bit": (flip, f"{MIDDLE}/sample.000002.jsonl.zst is refused"),
    "part": (
        lambda out: (out / MIDDLE / "sample.000002.jsonl.zst").unlink(),
        f"{MIDDLE}/sample.000002.jsonl.zst is missing",
    ),
    "hour": (lambda out: shutil.rmtree(out / MIDDLE), f"{MIDDLE}/manifest.000002.json is missing"),
    "receipt": (lambda out: (out / RECEIPT).unlink(), "commit 2 is missing"),
    "link": (link, "contains a symbolic link"),
    "part's path": (lambda out: rewrite(out, lambda m: m["parts"][0].update(type="../x")), f"{MIDDLE}/manifest"),
    "cluster's path": (lambda out: rewrite(out, lambda m: m.update(cluster="../x")), f"{MIDDLE}/manifest"),
    "hour's path": (lambda out: rewrite(out, lambda m: m.update(hour="../x")), f"{MIDDLE}/manifest"),
    "bomb": (lambda out: rewrite(out, lambda m: m["parts"][0]["frames"][0].update(raw_size=1 << 29)), MIDDLE),
    "hidden size": (lambda out: rewrite(out, lambda m: m["parts"][0]["frames"][0].update(raw_size=9)), MIDDLE),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_hour_is_named_and_the_good_ones_arrive(out, centre, tmp_path, damage):
    apply_damage, message = DAMAGE[damage]
    apply_damage(out)
    assert message in centre("import", out, code=3).stderr
    assert sealed(centre.root) == [HOURS[0], HOURS[2]]
    assert centre.rows("verify") == [] and not list(tmp_path.rglob("x*"))


def test_a_trusted_key_is_authorised_only_for_its_clusters(jobspool, centre, tmp_path):
    ours, other, out = key_pair(tmp_path / "ours"), key_pair(tmp_path / "other"), tmp_path / "out"
    fill(jobspool, *HOURS, line_of(envelope("jobs", T0, cluster="fox")))
    jobspool("export", out, "--sign", ours)
    jobspool("export", tmp_path / "unsigned")
    assert "not signed by a trusted key" in centre("import", out, "--key", f"{other}.pub", code=3).stderr
    assert "has no signature" in centre("import", tmp_path / "unsigned", "--key", f"{ours}.pub", code=3).stderr
    assert sealed(centre.root) == []
    rewrite(out, lambda manifest: manifest.update(time="2025-01-01T00:00:00Z"))
    message = centre("import", out, "--key", f"{ours}.pub=lab", code=3).stderr
    assert "not authorised for cluster fox" in message and "signature is invalid" in message and MIDDLE in message
    assert sealed(centre.root) == [HOURS[0], HOURS[2]]


def test_a_cluster_has_one_origin_and_many_clusters_share_an_archive(out, centre, tmp_path):
    rival, fox = site(tmp_path / "rival", "lab"), line_of(envelope("jobs", T0, cluster="fox"))
    fill(rival, sample("c9"), fox)
    assert "another site's export of lab" in rival("export", out, "--cluster", "lab", code=1).stderr
    rival("export", tmp_path / "second")
    centre("import", out)
    assert (
        "lab/2025/06/15/15 is refused: it comes from the origin" in centre("import", tmp_path / "second", code=3).stderr
    )
    assert sorted(centre.lines("--type", "sample,jobs")) == sorted([*HOURS, fox])
    assert centre.rows("verify") == []


def test_a_failing_target_blocks_no_other_and_prune_keeps_its_hours(jobspool, centre, tmp_path):
    key = key_pair(tmp_path / "key")
    (tmp_path / "dead").write_text("a file, where a directory should be")
    jobspool.configure(
        '[targets.dead]\nto = "dead/out"\n[targets.centre]\nto = "out"\nsign = "key"\ntypes = ["sample"]'
    )
    centre.configure(f'[inboxes.lab]\npath = "{tmp_path}/out"\nkeys = {{ "{key}.pub" = ["lab"] }}')
    drop(jobspool.root, "c1", "a.jsonl", *HOURS)
    assert "Export of cluster lab is incomplete" in jobspool("collect", "--flush", code=3).stderr
    centre("collect")
    assert sealed(centre.root, "sample") == HOURS
    assert "export:dead" in jobspool("status", "--check", code=2).stdout.decode()
    assert jobspool.rows("prune", "--older-than", "1d") == []
    (tmp_path / "dead").unlink()
    (tmp_path / "dead").mkdir()
    jobspool("export")
    assert [row["type"] for row in jobspool.rows("prune", "--older-than", "1d")] == ["sample", "usage"] * 3


def test_the_shards_of_a_verification_find_damage_once(jobspool):
    fill(jobspool, *HOURS)
    flip(jobspool.root / "archive")
    found = [jobspool.rows("verify", "--shard", f"{index}/3", code=None) for index in (1, 2, 3)]
    assert sorted(found, key=len) == [[], [], jobspool.rows("verify", code=1)]
