"""`python -m bench [NAME...]` runs the benchmarks named, or all of them."""

import compileall
import importlib
import sys
import tempfile
from pathlib import Path

NAMES = (
    "merge",
    "agent",
    "hook",
    "eventlogs",
    "export",
    "following",
    "answers",
    "tables",
    "overviews",
    "sql",
    "outages",
    "notices",
    "self_service",
    "web",
    "summarising",
    "year",
    "history",
    "queue",
    "kernel_log",
    "scale",
    "poll",
    "idle",
    "growth",
    "sizing",
)

# As after an installation, whatever PYTHONDONTWRITEBYTECODE says.
for package in ("spool", "slurm", "collector"):
    compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"there is no benchmark {name!r}; choose from {', '.join(NAMES)}")
    module = importlib.import_module(f"bench.{name}")
    print(f"{name}: {module.__doc__}", flush=True)
    with tempfile.TemporaryDirectory(prefix="jobspool-bench-") as directory:
        module.run(Path(directory))
