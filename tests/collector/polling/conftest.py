import pytest

from tests.collector.polling.scripted import Scripted


@pytest.fixture
def slurm(store):
    return Scripted(store)
