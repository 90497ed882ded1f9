"""Why a job's script or one of its steps failed. This module does no I/O."""

from collections.abc import Iterator

from collector.formatting import counted, duration
from collector.jobs.explain.exits import SHELL_CODES, SHELL_SIGNAL_BASE, SIGNALS, describe_exit, signal_of
from collector.jobs.explain.statement import ENDED, Statement, quoted, scheduler_evidence
from collector.jobs.runs import JobAttempt
from spool.records.lifecycle import Step

#: With these Slurm stops the steps that are left when a job ends.
STOP_SIGNALS = (9, 15)
#: SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGKILL and SIGSEGV.
_CRASH_SIGNALS = (4, 6, 7, 8, 9, 11)
_FAILED_STEP_STATES = ("FAILED", "OUT_OF_MEMORY", "NODE_FAIL", "TIMEOUT")


def script_failure(run: JobAttempt, is_exit_code_exact: bool) -> Statement:
    """Explain the exit of an attempt that failed by itself."""
    evidence, exit_text = scheduler_evidence(run), describe_exit(run.exit_code, run.signal)
    if signal := signal_of(run.exit_code, run.signal):
        subject = "The job was killed by" if run.signal else "A signal killed the job's program:"
        return Statement(ENDED, "signal", f"{subject} {exit_text}. {_usual_cause(signal)}".strip(), evidence)
    if run.exit_code in SHELL_CODES:
        kind = "command_not_found" if run.exit_code == 127 else "command_not_executable"
        text = f"The job failed with {exit_text}. {SHELL_CODES[run.exit_code][1]} Its output names the command."
        return Statement(ENDED, kind, text, evidence)
    if not run.exit_code:
        text = "The job failed without an exit code, so the cause is unknown."
        if run.source == "slurm" and run.state:
            text += " Usually Slurm could not open its output file. Check that the directory exists and is writable."
        return Statement(ENDED, "unknown", text, evidence)
    text = f"The job failed with {exit_text}."
    if run.exit_code in _CRASH_SIGNALS and not is_exit_code_exact:
        other = describe_exit(SHELL_SIGNAL_BASE + run.exit_code, None)
        text += f" Slurm's accounting can drop {SHELL_SIGNAL_BASE} from an exit code, so it may have been {other}."
    return Statement(ENDED, "exit_code", f"{text} The records do not say why. Look in its output.", evidence)


def _usual_cause(signal: int | None) -> str:
    return SIGNALS[signal].usual_cause if signal in SIGNALS else ""


def first_failed_step(run: JobAttempt) -> Iterator[Statement]:
    """Name the step that failed first. Later failures are often only its consequences."""
    if not (failed := failed_steps(run)):
        return
    step = min(failed, key=lambda step: step.end_time.timestamp() if step.end_time else run.latest)
    name = f"Step {step.step}" + (f" ({quoted(step.name)})" if step.name else "")
    text = f"{name} failed{' first' if len(failed) > 1 else ''}"
    if step.start_time and step.end_time:
        text += f" after {duration(max((step.end_time - step.start_time).total_seconds(), 0))}"
    if step.hosts:
        text += f" on {','.join(step.hosts)}"
    signal = signal_of(step.exit_code, step.signal)
    if step.state == "TIMEOUT":
        text += ", at its own time limit, which srun --time sets."
    elif step.state == "CANCELLED" and signal in STOP_SIGNALS:
        text += f". It was cancelled or killed, with {describe_exit(None, signal)}."
    elif signal and signal == signal_of(run.exit_code, run.signal):
        text += f", with {describe_exit(None, signal)}."  # its cause is given with the job's end
    elif step.signal or step.exit_code:
        text += f", with {describe_exit(step.exit_code, step.signal)}. {_usual_cause(signal)}".rstrip()
    else:
        text += f", in state {step.state}."
    if len(failed) > 1:
        text += f" {counted(len(failed) - 1, 'other step')} failed too."
    if run.outcome == "succeeded":
        text += " The script went on, so the job counts as a success. Check its results."
    yield Statement(ENDED, "failed_step", text, "Slurm's record of the step")


def failed_steps(run: JobAttempt) -> list[Step]:
    return [step for step in (run.lifecycle.steps if run.lifecycle else ()) if _has_failed(step, run)]


def _has_failed(step: Step, run: JobAttempt) -> bool:
    """Return whether a step that the script launched failed by itself, and was not just stopped with the job."""
    if step.step in ("batch", "extern", "interactive"):
        return False
    if not (step.exit_code or step.signal or step.state in _FAILED_STEP_STATES):
        return False
    if run.end is None or (step.end_time and step.end_time.timestamp() < run.end):
        return True
    if run.state not in ("FAILED", "COMPLETED"):
        return False
    was_stopped = step.signal in STOP_SIGNALS and step.state != "TIMEOUT"
    return not was_stopped or step.signal == signal_of(run.exit_code, run.signal)
