import os

import pytest
from hypothesis import HealthCheck, settings

from spool.store import Store
from tests.support import Jobspool
from tests.testbed.cluster import VERSIONS, running_cluster

# Every run tries the same examples, and no test depends on the machine's speed.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# COLUMNS limits the width of piped tables. The readline library exports it without telling `os.environ`.
os.environ.pop("COLUMNS", None)
os.unsetenv("COLUMNS")


@pytest.fixture
def jobspool(tmp_path):
    command = Jobspool(tmp_path)
    yield command
    command.stop_all()


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def store(root):
    return Store.at(root)


@pytest.fixture(scope="module", params=VERSIONS)
def cluster(request):
    with running_cluster(request.param) as running:
        yield running
