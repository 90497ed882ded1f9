"""A real Slurm that is set up like a production site. Jobs of the past are generated rows in slurmdbd's own tables."""

import shutil
from functools import cached_property

import pytest

from tests.support import wait_for
from tests.testbed.old_sqlite import old_sqlite_variables

USER = "daemon"
OLD_JOBS = 100_000
COMPLETED, REVOKED = 3, 0x80000


class Site:
    def __init__(self, cluster, backend):
        self.cluster = cluster
        self.backend = backend
        self.user = None

    @cached_property
    def sqlite(self):
        return old_sqlite_variables()

    def sql(self, statements):
        return self.cluster.run("mariadb", "--no-defaults", "-S", "db.sock", "-N", "slurm_acct_db", "-e", statements)

    def add_jobs(self, first_id, count, start, end, state=COMPLETED, **other_columns):
        """`start`, `end` and the other columns are SQL, and may use the job's number `seq`."""
        columns = {"job_db_inx": f"{first_id} + seq", "id_job": f"{first_id} + seq", "state": state}
        columns |= dict.fromkeys(("time_submit", "time_eligible", "time_start"), start) | {"time_end": end}
        columns |= dict.fromkeys(("id_resv", "id_wckey", "id_user", "id_group", "het_job_id", "state_reason_prev"), 0)
        columns |= dict.fromkeys(("cpus_req", "nodes_alloc", "priority"), 1) | {"het_job_offset": 0xFFFFFFFE}
        columns |= dict.fromkeys(("tres_alloc", "tres_req"), "'1=1,2=100,4=1'") | {"id_assoc": 2}
        columns |= {"job_name": "'old'", "`partition`": "'normal'", "nodelist": "'c1'"}
        self._insert("job", columns | other_columns, count)

    def add_steps(self, first_id, count, step, start, end, cpu_seconds):
        columns = {"job_db_inx": f"{first_id} + seq", "id_step": step, "time_start": start, "time_end": end}
        columns |= {"state": COMPLETED, "user_sec": cpu_seconds, "nodes_alloc": 1, "task_cnt": 1}
        self._insert("step", columns | {"step_name": "'work'", "nodelist": "'c1'", "tres_alloc": "'1=1,4=1'"}, count)

    def _insert(self, table, columns, count):
        values = ", ".join(map(str, columns.values()))
        self.sql(
            f"SET sql_mode = ''; INSERT INTO lab_{table}_table ({', '.join(columns)}) "
            f"SELECT {values} FROM seq_0_to_{count - 1}; ANALYZE TABLE lab_{table}_table"
        )

    def rows_read_by(self, work):
        def count():
            return int(self.sql("SHOW GLOBAL STATUS LIKE 'Rows_read'").split()[1])

        before = count()
        work()
        return count() - before

    def collector(self, name, settings=""):
        jobspool = self.cluster.jobspool(name, f'[slurm]\nbackend = "{self.backend}"\n{settings}\n')
        jobspool.prefix += self.sqlite
        return jobspool

    def unprivileged_collector(self, name, settings=""):
        if self.cluster.version not in ("host", "own"):
            pytest.skip("only root can run the commands of this Slurm")
        jobspool = self.collector(name, settings)
        shutil.chown(jobspool.config.parent, USER)
        self.user = self.user or self.cluster.as_user(USER)
        jobspool.prefix = [*self.user, "env", *self.sqlite]
        return jobspool

    def restart_slurmdbd_with(self, setting):
        config = self.cluster.directory / "slurmdbd.conf"
        config.write_text(f"{config.read_text()}{setting}\n")
        self.cluster.signal("slurmdbd", "TERM")
        self.cluster.start_daemon("slurmdbd")
        wait_for(lambda: "lab" in self.cluster.run("sacctmgr", "show", "cluster", check=False), "slurmdbd")

    def add_user(self, arguments):
        """Debian's slurmctld 22.05.8 often crashes when it is told of a new user, so it is stopped meanwhile."""
        self.cluster.signal("slurmctld", "TERM")
        self.cluster.run("sacctmgr", "-i", *arguments)
        self.cluster.start_daemon("slurmctld")
        wait_for(lambda: "UP" in self.cluster.run("scontrol", "ping", check=False), "slurmctld")
