import pytest

from tests.collector.polling.scripted_slurm import ScriptedSlurm


@pytest.fixture
def slurm(store):
    return ScriptedSlurm(store)
