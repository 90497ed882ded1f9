from collector.lifecycle.clock import Clock
from collector.lifecycle.derive import derive
from collector.lifecycle.rebuild import Rebuild
from spool.batch import deliver
from spool.records.hook import Hook
from spool.records.record import make_record
from spool.records.times import DAY, moment
from tests.support import T0, progress_bars


def test_a_rebuild_reports_the_records_read_and_the_jobs_derived(store):
    hooks = [Hook(moment(T0), "lab", "c1", "prolog", str(job_id)) for job_id in range(1, 4)]
    deliver(store.spool, "c1", map(make_record, hooks))
    derive(store, "lab", T0, Clock())
    with progress_bars() as bars:
        derive(store, "lab", T0, Clock())
        assert bars == []
        derive(store, "lab", T0, Clock(), Rebuild(T0 - DAY, T0 + DAY))
    assert bars == [("Reading the events of lab", None, 6), ("Deriving the lifecycles of lab", 3, 3)]
