import pytest

from tests.collector.node.proctree import Tree


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "machine")
