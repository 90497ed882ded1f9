"""The first code that the `jobspool` command runs."""

import signal
import sys


def main() -> None:
    """A service's reload may come while Python still imports. SIGHUP would end it, so it waits for the handler."""
    if sys.argv[1:2] in (["agent"], ["serve"]):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    from collector.cli.main import main as run_command

    run_command()
