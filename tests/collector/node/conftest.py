import pytest

from tests.collector.node.fake_proc import Tree


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "machine")
