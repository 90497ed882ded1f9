"""`python -m collector` is the `jobspool` command."""

from collector.cli.main import main

main()
