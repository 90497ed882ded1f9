import pytest

from spool.store import Store
from tests.support import Jobspool
from tests.testbed.cluster import running_cluster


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


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as running:
        yield running
