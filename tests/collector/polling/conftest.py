import pytest

from tests.collector.polling.scripted_slurm import Scripted


@pytest.fixture
def slurm(store):
    return Scripted(store)
