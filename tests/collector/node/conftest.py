import pytest

from tests.collector.node.fake_proc import FakeMachine


@pytest.fixture
def tree(tmp_path):
    return FakeMachine(tmp_path / "machine")
