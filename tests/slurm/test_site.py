"""A slurm.conf that cannot be decoded counts as one that cannot be read."""

import pytest

from slurm.site import cluster_name
from spool.errors import explain

UNDECODABLE = {
    "the UTF-16 text is invalid": b"\xfe\xff\x08",
    "the file looks like UTF-16 text without a byte order mark": "ClusterName=lab\n".encode("utf-16-le"),
}


@pytest.mark.parametrize("cause", UNDECODABLE)
@pytest.mark.parametrize("name", ["slurm.conf", "included.conf"])
def test_an_undecodable_file_raises_the_error_that_callers_handle(tmp_path, name, cause):
    config = tmp_path / "slurm.conf"
    config.write_text("ClusterName=lab\nInclude included.conf\n")
    (tmp_path / name).write_bytes(UNDECODABLE[cause])
    with pytest.raises(OSError, match="UTF-16") as raised:
        cluster_name(config)
    assert explain(raised.value).startswith(f"{tmp_path / name}: {cause}")
