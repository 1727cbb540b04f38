"""The soak test runs jobs and notebooks under seeded faults, and checks the operator's promises and memory use.

The control plane, the operator and the Jupyter servers are real. The kubelets and the trainers are simulated. Each
actor, such as the admin or the researchers, is a module in this package. What the actors do is recorded in a history,
which `dev.faults.observer` checks when the run is over.
"""

import asyncio
import shutil
import statistics
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from dev.bench.rig import fresh, mebibytes
from dev.bench.soak import bad_objects, cluster, ingredients, rearranging, researchers
from dev.bench.soak.admin import Admin
from dev.bench.soak.bad_nodes import BadNodes
from dev.bench.soak.kubelets import Kubelets
from dev.bench.soak.notebook_users import NOTEBOOKS, NotebookUser
from dev.bench.soak.outages import Outages
from dev.bench.soak.run import Run, until
from dev.console import DevError
from dev.faults.history import History
from dev.faults.observer import violations
from dev.faults.proxy import Proxy
from dev.operator_process import Operator
from dev.paths import LOCAL
from sublet.api import GpuLoan, GpuTrainingJob, NotebookGpuQuota
from sublet.cluster.kinds import Deployment, Event, PersistentVolumeClaim, StatefulSet

SECONDS, LEAST_SECONDS = 180, 100
_SETTLES_WITHIN_SECONDS = 400  # A job's longest back-off is 300 s.
_MOST_GROWTH = 1.1
_WATCHED = (GpuTrainingJob, NotebookGpuQuota, GpuLoan, StatefulSet, Deployment, PersistentVolumeClaim, Event)


def report(seeds: Iterable[int] = (0,), seconds: int = SECONDS) -> None:
    if seconds < LEAST_SECONDS:
        raise DevError(f"The soak needs at least {LEAST_SECONDS} seconds for all its faults to happen, not {seconds}.")
    failed = [str(seed) for seed in seeds if not _passes(seed, asyncio.run(_record(seed, seconds)))]
    if failed:
        raise DevError(f"The soak failed with seed {', '.join(failed)}. Its history and logs are in {LOCAL / 'soak'}.")


def _passes(seed: int, history: History) -> bool:
    broken = violations(history)
    problems = [*broken, *(note["message"] for note in history.notes("unsettled"))]
    jobs, pods = len(history.timelines("GpuTrainingJob")), len(history.timelines("Pod"))
    print(f"Soak with seed {seed}: {jobs:,} jobs and {pods:,} pods in {history.now():.0f} s")
    for group, counts in ingredients.count(history).items():
        line = f"{group}: " + ", ".join(f"{name} {number:,}" for name, number in counts.items())
        print(textwrap.fill(line, 120, initial_indent="  ", subsequent_indent="    "))
        problems += [f"This never happened: {name}" for name, number in counts.items() if not number]
    memory = [note["mebibytes"] for note in history.notes("memory")]
    fifth = max(1, len(memory) // 5)
    first, last = statistics.median(memory[:fifth]), statistics.median(memory[-fifth:])
    problems += [f"Memory grew from {first:.0f} to {last:.0f} MiB"] if last > first * _MOST_GROWTH else []
    print(f"  memory over the second half: {first:.0f} MiB, then {last:.0f} MiB\n  broken promises: {len(broken)}")
    print("".join(f"  FAILED {problem}\n" for problem in problems), end="", flush=True)
    return not problems


async def _record(seed: int, seconds: int) -> History:
    """Runs one soak and returns its history. The history and the logs are saved even if the run is interrupted."""
    (kept := LOCAL / "soak" / f"seed-{seed}").mkdir(parents=True, exist_ok=True)
    async with fresh(0) as rig, await asyncio.start_server(_never_answer, "127.0.0.1") as silent:
        run, operator = Run(rig, seed, seconds, silent.sockets[0].getsockname()[1]), await rig.operator()
        with Proxy(rig.plane) as proxy:
            operator.connect_to(proxy.url)
            try:
                await _play(run, operator, proxy)
            finally:
                if "Traceback" in operator.log.read_text():
                    run.history.note("crash", message="logged a traceback")
                run.history.save(kept / "history.json")
                for log in (operator.log, *rig.folder.glob("logs/*.log")):
                    shutil.copy(log, kept)
    return History.load(kept / "history.json")


async def _never_answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(ConnectionError, asyncio.CancelledError):
        await reader.read()
    writer.close()


class _Over(Exception):
    """Raised in a task group to stop the tasks that would run for ever."""


async def _play(run: Run, operator: Operator, proxy: Proxy) -> None:
    history, admin = run.history, Admin(run)
    machines = await cluster.build(run)
    await admin.set_up()
    await asyncio.to_thread(operator.start)
    try:
        async with asyncio.TaskGroup() as background:
            kubelets = Kubelets(run, machines, background.create_task)
            run.rig.on_pod += [partial(history.see, "Pod"), kubelets.see]
            for kind in _WATCHED:
                background.create_task(run.rig.follow(kind, partial(history.see, kind.KIND)))
            outages = Outages(run, operator, proxy)
            background.create_task(outages.revive_after_crashes())
            background.create_task(_measure_memory(run, operator))
            try:
                async with asyncio.timeout(run.seconds + _SETTLES_WITHIN_SECONDS):
                    await _act(run, kubelets, admin, outages)
            except TimeoutError:
                history.note("unsettled", message=f"Work was left {_SETTLES_WITHIN_SECONDS} s after the run's end")
            finally:
                run.rig.on_pod.clear()
            raise _Over
    except* _Over:
        pass


async def _act(run: Run, kubelets: Kubelets, admin: Admin, outages: Outages) -> None:
    """Runs the actors until the time is up and every fault has been repaired, and then waits for all work to finish."""
    users = [NotebookUser(run, kubelets, name) for name in NOTEBOOKS]
    await bad_objects.set_up(run)
    await asyncio.gather(*(user.open_notebook() for user in users))
    run.began = run.history.now()
    async with asyncio.TaskGroup() as work:
        for actor in (
            *(user.work() for user in users),
            *(researchers.submit_jobs(run, team) for team in cluster.TEAMS),
            *(researchers.borrow_from_notebooks(run, team) for team in cluster.TEAMS[1:]),
            researchers.submit_canaries(run),
            researchers.delete_workers(run, kubelets),
            researchers.run_foreign_pods(run),
            bad_objects.submit(run),
        ):
            work.create_task(actor)
        # Every job ends once the run closes, so the rearranging must be over by then.
        faults = BadNodes(run, kubelets, work).act(), admin.change_limits(), outages.act(work)
        await asyncio.gather(*faults, rearranging.provoke(run))
        await until(lambda: run.elapsed >= run.seconds)
        run.closing = True
    await until(lambda: all(user.has_gpus() for user in users))
    await asyncio.gather(*(user.run_cell() for user in users))


async def _measure_memory(run: Run, operator: Operator) -> None:
    await until(lambda: run.elapsed >= run.seconds / 2)
    while not run.closing:
        if operator.process.poll() is None:
            run.history.note("memory", mebibytes=mebibytes(operator.process.pid, "VmRSS"))
        await asyncio.sleep(0.5)
