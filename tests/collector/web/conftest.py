import time

import pytest

from collector.config.site import Site
from collector.demo.fill import CONFIG_NAME, fill_root


@pytest.fixture(scope="module")
def demo_site(tmp_path_factory):
    root = tmp_path_factory.mktemp("web") / "root"
    fill_root(root, int(time.time()), seed=1)
    return Site.find(root, root / CONFIG_NAME, None, {})
