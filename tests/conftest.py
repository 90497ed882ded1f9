import pytest

from spool.store import Store
from tests.support import Jobspool
from tests.testbed.cluster import VERSIONS, running_cluster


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
