"""The queue of a real Slurm cluster, whose `gpu` partition has c3 and g1, and `normal` c1 to c3."""

import pytest

from tests.support import wait_for
from tests.testbed.browser import opened, running_browser


@pytest.fixture(scope="module")
def head(cluster):
    cluster.run("scontrol", "create", "PartitionName=off", "Nodes=c1", "State=DOWN")
    return cluster.jobspool("head")


@pytest.fixture
def waiting(cluster, head):
    """Return a function that submits a job, and returns the summary with the pending jobs of each partition."""
    jobs = []

    def submit(*options, begin="now+1hour"):
        jobs.append(cluster.submit("sleep 600", f"--begin={begin}", *options))
        if begin == "now":
            wait_for(lambda: "RUNNING" in cluster.states(jobs[-1]), "a start")
        (document,) = head.rows("queue")
        sites = {
            name: {site: work["sum_jobs"] for site, work in metric["Available"].items()}
            for name, metric in document.items()
            if "JobsPerSite" in name
        }
        return document | sites

    yield submit
    cluster.run("scancel", *map(str, jobs))
    wait_for(lambda: not cluster.run("squeue", "-h"), "an empty queue")


def test_a_job_for_two_partitions_is_shared_between_them(waiting):
    found = waiting("-p", "normal,gpu")
    assert found["possibleJobsPerSite"] == found["uniqueJobsPerSite"] == {"gpu": 1, "normal": 1}
    assert found["exactJobsPerSite"] == {"gpu": 0.5, "normal": 0.5}


@pytest.mark.parametrize("option", ["--gres=gpu:a100:2", "--gpus=1", "--exclude=c[1-3]"])
def test_a_gpu_job_counts_only_where_it_fits(waiting, option):
    found = waiting("-p", "normal,gpu", option)
    assert (found["exactJobsPerSite"], found["possibleJobsPerSiteAAA"]) == ({"gpu": 1}, {"gpu": 1, "normal": 1})


@pytest.mark.parametrize("options", ["-N3", "-n40", "-n6 --mem-per-cpu=8000"])
def test_a_large_job_counts_only_where_it_fits(waiting, options):
    assert waiting("-p", "normal,gpu", *options.split())["possibleJobsPerSite"] == {"normal": 1}


def test_a_throttled_array_counts_as_its_tasks(waiting):
    found = waiting("--array=1-99:2%1", begin="now")
    assert found["workByStatus"]["Available"] == {"num_elem": 1, "sum_jobs": 49, "max_jobs_elem": 49}
    assert (found["workByStatus"]["Running"]["sum_jobs"], found["uniqueJobsPerSite"]) == (1, {"normal": 49})
    agents = {work["status"]: work["agent_name"] for work in found["workByAgentAndStatus"]}
    assert (agents["Available"], agents["Running"]) == ("AgentNotDefined", "lab")


def test_a_job_for_a_partition_that_is_down_can_run_nowhere(head, waiting):
    found = waiting("-p", "off")
    assert found["possibleJobsPerSite"] == found["possibleJobsPerSiteAAA"] == {"NoPossibleSite": 1}
    text = head("queue").stdout.decode()
    assert "off is down" in text and "underused" in text
    assert "PENDING_REASON" in text and not any(word in text.lower() for word in ("available", "elements", "aaa"))


def test_a_partition_that_does_not_allow_the_account_is_no_site(cluster, head):
    cluster.run("scontrol", "create", "PartitionName=own", "Nodes=c2", "State=DOWN")
    job, reasons = cluster.submit("sleep 600", "-p", "own", "--hold"), []
    for accounts in ("top", "top,root"):
        cluster.run("scontrol", "update", "PartitionName=own", "State=UP", f"AllowAccounts={accounts}")
        reasons.append([work["reason"] for work in head.rows("queue")[0]["stranded"]])
    cluster.run("scancel", str(job))
    assert reasons == [["own does not allow the job's account"], []]


def test_the_collector_archives_one_summary_an_interval_and_the_report_plots_it(cluster, head, waiting, tmp_path):
    cluster.wait(cluster.submit("exit 1"), "FAILED")
    head.configure('[queue]\ninterval = "3650d"')
    live = waiting("-p", "off")
    for _ in range(2):
        head("collect")
    (past,) = head.rows("queue", "--at", "now")
    assert (len(head.records("queue")), past["workByStatus"]) == (1, live["workByStatus"])
    assert (past["workByStatus"]["Failed"]["sum_jobs"], past["down_components"]) == (1, [])
    (record,) = head.records("queue")
    assert sum(record["pending_by_reason"].values()) == 1 and "pending_by_reason" not in past
    assert record["pending_by_reason"].keys() <= {"BeginTime", "PartitionDown"}
    head("report", "--html", tmp_path / "page.html")
    with running_browser() as browser, opened(browser, tmp_path / "page.html") as page:
        assert (
            "NoPossibleSite" in page.locator("section", has_text="Pending jobs").locator(".legend").first.text_content()
        )


def test_a_source_that_does_not_answer_is_named_as_down(cluster, head):
    cluster.signal("slurmdbd", "TERM")
    (document,) = head.rows("queue", code=3)
    assert document["down_components"] == ["sacct"]
