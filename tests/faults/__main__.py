"""Run jobs while faults strike, and then compare every view with the jobs' own tally."""

import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import click

from tests.faults import faults
from tests.faults.audit import Audit
from tests.faults.rig import Rig

AT_ONCE = 5
STAGGER_S = 1.5
BEGAN = time.monotonic()


def say(text):
    click.echo(f"{time.monotonic() - BEGAN:5.0f} s  {text}")


def draw(chance, count, with_broker, without):
    weights = faults.ANYWHERE | (faults.WITH_A_BROKER if with_broker else {})
    weights = {fault: weight for fault, weight in weights.items() if name_of(fault) not in without}
    drawn = chance.sample(list(weights), len(weights))
    return (drawn + chance.choices(list(weights), list(weights.values()), k=count))[:count]


def strike(rig, fault, seed):
    chance = random.Random(seed)
    time.sleep(chance.uniform(0, STAGGER_S))
    fault(rig, chance)


def torment(rig, plan, events, chance, pool):
    """Faults come a few at a time, each group with a burst of its share of the events."""
    roomy = [host for host in rig.hosts if not host.disk]
    for start in range(0, len(plan), AT_ONCE):
        group = plan[start : start + AT_ONCE]
        due = events * (start + len(group)) // len(plan) - sum(host.events for host in rig.hosts)
        say(f"{start + len(group)} of {len(plan)}: {', '.join(map(name_of, group))}")
        for host in roomy:
            host.order(allowance=host.events + due // len(roomy) + 1)
        for task in [pool.submit(strike, rig, fault, chance.random()) for fault in group]:
            rig.work_until(task.done)
            task.result()
        rig.recover()
    rig.work_until(lambda: sum(host.events for host in rig.hosts) >= events)
    for host in rig.hosts:
        host.order(stop=True)
    rig.work_until(lambda: all(host.job.poll() is not None for host in rig.hosts))


def audit(rig):
    rig.settle()
    say("all is stored; comparing it with the tallies")
    found = Audit()
    for site in rig.sites:
        with site.opened() as warehouse:
            tallies = [path for host in rig.hosts if host.site is site for path in host.tallies]
            found.examine(warehouse, tallies, site.poison)
    say(f"audit: {len(found.problems)} differences")
    if found.problems:
        raise click.ClickException("\n".join(found.problems[:30]))
    return found.totals


def name_of(fault):
    return fault.__name__.replace("_", " ")


@click.command(help=__doc__)
@click.option("--seed", default=1, show_default=True)
@click.option(
    "--faults", "count", type=click.IntRange(2), default=200, show_default=True, help="With the replay."
)
@click.option("--events", type=click.IntRange(1000), default=10_000_000, show_default=True, help="At least.")
@click.option("--no-broker", is_flag=True, help="Gateways write straight to their stores.")
@click.option(
    "--without",
    type=click.Choice([name_of(fault) for fault in faults.ANYWHERE | faults.WITH_A_BROKER]),
    multiple=True,
    help="Leave out a kind of fault, to find which one does harm.",
)
def main(seed, count, events, no_broker, without):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    chance = random.Random(seed)
    plan = draw(chance, count - 1, not no_broker, without)
    folder = Path(tempfile.mkdtemp(prefix="runmeter-faults-"))
    say(f"seed {seed}; a failure leaves its logs and tallies in {folder}")
    with ExitStack() as stack:
        rig = Rig(folder, not no_broker, min(events // 20, 50_000), stack)
        torment(rig, plan, events, chance, stack.enter_context(ThreadPoolExecutor(AT_ONCE)))
        totals = audit(rig)
        say("delivering everything again")
        faults.replay(rig)
        assert audit(rig) == totals
        effects = {
            "writes that failed": sum(map(rig.times_said, faults.FAILED_WRITES)),
            "jobs that met a full disk": rig.times_said(faults.NO_ROOM),
        }
        click.echo(f"Full disks were {'tmpfs mounts' if rig.sites[0].disk.mounted else 'file-size limits'}.")
    for name, number in [
        *sorted(Counter(map(name_of, [*plan, faults.replay])).items()),
        *(effects | totals).items(),
    ]:
        click.echo(f"{number:12,}  {name}")
    click.echo("Nothing was lost or counted twice.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
