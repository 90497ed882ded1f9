"""The first code that the `jobspool` command runs."""

import gc
import signal
import sys


def main() -> None:
    """Run the command. For a service, first block SIGHUP until its handler is installed.

    systemd may send a reload while Python is still importing, and that would end the process.
    """
    if sys.argv[1:2] in (["agent"], ["serve"]):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    gc.disable()  # until the command is imported
    from collector.cli.main import main as run_command

    run_command()
