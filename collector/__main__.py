"""`python -m collector` is the `jobspool` command."""

from collector.cli.start import main

main()
