import shutil
import time


def test_an_attempt_is_not_duplicated_after_its_start_is_pruned_and_the_state_is_lost(jobspool, tmp_path):
    now, log = int(time.time()), tmp_path / "jobstate.log"
    events = [(50, "SUBMIT 11.0"), (49, "EXECUTE 11.0"), (30, "JOB_TERMINATED 11.0"), (30, "JOB_SUCCESS 0")]
    log.write_text("".join(f"{now - hours * 3600} A {event} local - 1\n" for hours, event in events))
    plain = jobspool.config.read_text()
    jobspool.configure(f'[follow]\nlogs = ["{log}"]')
    jobspool("collect", "--flush")
    (whole,) = jobspool.rows("lifecycle", "--from", "5d")
    assert jobspool.rows("prune", "--older-than", "40h", "--type", "event")
    shutil.rmtree(jobspool.root / "state")
    jobspool.config.write_text(plain)
    jobspool("collect", "--flush")
    assert jobspool.rows("lifecycle", "--from", "5d") == [whole]
