import sys
import time

import click

from collector.cli.options import DONE, exit_code, site_options
from collector.config.site import Site
from collector.node.machine import Machine
from collector.node.sample import ProcessSampler
from collector.node.sysinfo import read_sysinfo
from spool.batch import deliver
from spool.records.record import make_record
from spool.records.times import moment
from spool.ship import ship


@click.command("sample")
@site_options(writes=True)
@click.option("--stdout", is_flag=True, help="Print the records, and write no file.")
def command(site: Site, stdout: bool) -> int:
    """Take one sample of this machine, and ship it to the spool."""
    machine, now = Machine(), moment(int(time.time()))
    sample = ProcessSampler(machine, site.config.processes).sample(now, site.cluster, site.node)
    records = [make_record(sample), make_record(read_sysinfo(machine, now, site.cluster, site.node))]
    if stdout:
        sys.stdout.buffer.writelines(record.line + b"\n" for record in records)
        return DONE
    deliver(site.store.outbox, "", records)
    return exit_code(ship(site.store, site.node))
