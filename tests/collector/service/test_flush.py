from spool.lock import locked


def test_flush_skips_an_export_that_another_process_is_doing(jobspool, tmp_path):
    (tmp_path / "there").mkdir()
    jobspool.configure(f'[targets.t]\nto = "{tmp_path}/there"\n')
    jobspool("collect", "--flush")
    with locked(jobspool.root / "state/export-t.lock", "export"):
        assert "Waiting" not in jobspool("collect", "--flush").stderr
