"""Runs one scenario under one scheduler."""

import time
from collections.abc import Callable, Mapping

from sublet.simulation.baselines import Backfill, Culler, Fifo
from sublet.simulation.notebook import Notebook
from sublet.simulation.oracle import Oracle
from sublet.simulation.outcome import Outcome, summarize
from sublet.simulation.scheduler import Scheduler
from sublet.simulation.sublet_scheduler import SubletScheduler
from sublet.simulation.training import Phase, Training

SCHEDULERS: Mapping[str, type[Scheduler]] = {
    "fifo": Fifo,
    "culler": Culler,
    "backfill": Backfill,
    "sublet": SubletScheduler,
    "oracle": Oracle,
}


class Stalled(Exception):
    """A scheduler left jobs queued in an empty cluster, which is a bug in that scheduler."""


def replay(scheduler: Scheduler, job_ended: Callable[[], None] = lambda: None) -> Outcome:
    """Runs the scheduler's scenario until every job has ended and every notebook is closed."""
    scenario, site, clock = scheduler.scenario, scheduler.site, scheduler.clock
    wall, cpu = time.perf_counter(), time.process_time()

    def on_change(job: Training) -> None:
        scheduler.job_changed(job)
        if job.phase is Phase.DONE:
            job_ended()

    jobs = [Training(site, f"job-{index:09}", spec, on_change) for index, spec in enumerate(scenario.jobs)]
    for job in jobs:
        clock.at(job.spec.submitted, job.submit)
    notebooks = [
        Notebook(site, f"notebook-{index:06}", user, scenario.settings.idle_after, scheduler.notebook_changed)
        for index, user in enumerate(scenario.users)
    ]
    while (minute := clock.next) is not None:
        site.meter.run(clock.now, minute)
        clock.advance()
        scheduler.decide()
    if stuck := sum(job.phase is not Phase.DONE for job in jobs):
        raise Stalled(f"{stuck} of the jobs never started, although the cluster was empty")
    site.meter.run(clock.now, max(clock.now, scenario.period))
    return summarize(
        site.meter, jobs, notebooks, scheduler.estimates, time.perf_counter() - wall, time.process_time() - cpu
    )
