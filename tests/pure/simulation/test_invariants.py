"""What must hold in every minute of every replay."""

import math
import statistics
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from dev.bench.synthetic import synthetic_trace
from sublet.planner.policy import Policy, Share
from sublet.simulation.baselines import Fifo
from sublet.simulation.nodes import Nodes, Overcommitted
from sublet.simulation.replay import SCHEDULERS, Stalled, replay
from sublet.simulation.scenario import Costs, Scenario, Settings, Workload, gpus_per_worker, nodes_needed
from sublet.simulation.sessions import DAY, Habits, model_users
from sublet.simulation.training import Phase
from tests.pure.simulation.build import job


def random_scenario(seed):
    random = Random(seed)
    trace = [
        job(
            random.choice((1, 1, 1, 2, 3, 4, 8)),
            at,
            random.randint(5, 200),
            random.choice("abc"),
            None,
            priority=random.choice((0, 0, 0, 1)),
            deadline=random.choice((None, None, 100, 300)),
        )
        for at in sorted(random.randrange(400, 1100) for _ in range(50))
    ]
    shares = {"a": Share(cap=random.choice((None, 8))), "b": Share(weight=2, guarantee=random.choice((0, 4)))}
    settings = Settings(
        gpus_per_node=4,
        users=8,
        idle_after=random.choice((5, 30)),
        guaranteed_gpus=random.choice((0, 2)),
        costs=Costs(*(random.randint(1, 4) for _ in range(4))),
        policy=Policy(namespaces=shares, min_run_time=timedelta(minutes=random.choice((0, 1, 15)))),
        seed=seed,
    )
    return Workload(trace, settings).on(random.randint(2, 5))


@pytest.mark.parametrize("name", SCHEDULERS)
@pytest.mark.parametrize("seed", range(12))
def test_nothing_is_overcommitted_and_every_job_gets_all_its_time(name, seed):
    scenario, jobs, progress = random_scenario(seed), set(), Counter()

    class Watched(SCHEDULERS[name]):
        def job_changed(self, job):
            jobs.add(job)
            super().job_changed(job)

        def decide(self):
            in_use = [each for each in self.notebooks.values() if each.has_its_gpus and each.in_use]
            super().decide()
            assert all(each.has_its_gpus for each in in_use)
            taken, by_team = Counter(), Counter()
            for each in jobs:
                assert len(each.nodes) * each.gpus_each in (0, each.spec.gpus)
                assert name == "oracle" or each.spec.preemptible or not each.preemptions
                for node in each.nodes:
                    taken[node] += each.gpus_each
                    by_team[each.spec.team] += each.gpus_each
                if each.phase is Phase.RUNNING:
                    progress[each] += self.clock.next - self.clock.now
            for each in self.notebooks.values():
                taken[each.node] += each.held
                by_team[each.team] += each.held
            assert max(taken.values(), default=0) <= self.nodes.gpus_each
            assert taken.total() == self.site.meter.total.held == scenario.gpus - sum(self.nodes.free)
            assert name != "sublet" or by_team["a"] <= (self.settings.policy.of("a").cap or math.inf)

    scheduler = Watched(scenario)
    outcome = replay(scheduler)
    assert outcome.wait.jobs == len(jobs) == len(scenario.jobs) > 0
    for each in jobs:
        assert each.phase is Phase.DONE
        if each.spec.deadline:
            assert progress[each] <= min(each.spec.duration, each.spec.deadline)
        else:
            assert progress[each] == each.spec.duration
    assert not scheduler.notebooks
    assert not any(scheduler.site.meter.total)
    assert outcome.variables_lost == 0 or name in ("culler", "backfill")


def test_the_random_scenarios_have_loans_claims_and_preemptions():
    outcomes = [replay(SCHEDULERS["sublet"](random_scenario(seed))) for seed in range(3)]
    for measure in ("preemptions", "interruptions", "notebook_restarts", "recovered_gpu_hours"):
        assert sum(getattr(outcome, measure) for outcome in outcomes) > 0


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_seed_decides_everything(name):
    first, again, other = (replay(SCHEDULERS[name](random_scenario(seed))) for seed in (1, 1, 2))
    assert first == again != other


def test_a_scheduler_that_forgets_a_job_is_caught():
    class Forgetful(Fifo):
        def decide(self):
            pass

    with pytest.raises(Stalled, match="1 of the jobs never started"):
        replay(Forgetful(Scenario(Settings(), [job(1, 0, 1)], [], 1, 1, 1)))


def test_nodes_refuse_to_be_overcommitted():
    nodes = Nodes(2, 4)
    nodes.take(1, 3)
    assert (nodes.tightest(1, 2), nodes.tightest(2, 2), nodes.tightest(2, 3)) == ([1, 0], [0, 0], None)
    with pytest.raises(Overcommitted):
        nodes.take(1, 2)


@pytest.mark.parametrize(("gpus", "each", "nodes"), [(1, 1, 1), (8, 8, 1), (11, 1, 2), (12, 6, 2), (20, 5, 4)])
def test_a_job_runs_as_the_fewest_equal_workers(gpus, each, nodes):
    assert (gpus_per_worker(gpus, 8), nodes_needed(gpus, 8)) == (each, nodes)


def test_load_sizes_the_cluster():
    workload = Workload([job(8, 0, 100)] * 10, Settings(users=0))
    assert [workload.at_load(load).nodes for load in (0.5, 1, 1.25, 100)] == [20, 10, 8, 1]


def test_what_could_never_start_is_left_out_and_counted():
    policy = Policy(namespaces={"capped": Share(cap=2, max_non_preemptible_gpus=1)})
    fine = job(2, 0, 9, "capped", preemptible=True)
    trace = [job(0, 0, 9), job(16, 0, 9), job(4, 0, 9, "capped", preemptible=True), job(2, 0, 9, "capped"), fine]
    scenario = Workload(trace, Settings(policy=policy)).on(1)
    assert scenario.jobs == [fine]
    assert scenario.left_out == {
        "jobs that ask for no GPU": 1,
        "jobs that do not fit the cluster": 1,
        "jobs over their team's cap": 2,
    }


def test_the_share_that_checkpoints_applies_only_where_the_trace_is_silent():
    trace = synthetic_trace(jobs=2000)
    jobs = Workload(trace, Settings(checkpointing=0.3)).on(100).jobs
    assert statistics.mean(each.preemptible for each in jobs) == pytest.approx(0.3, abs=0.03)
    firm = [replace(each, preemptible=False) for each in trace]
    assert not any(each.preemptible for each in Workload(firm, Settings(checkpointing=1)).on(100).jobs)


def test_modelled_bursts_match_their_calibration_and_visits_never_overlap():
    users = model_users(100, ["a", "b"], 14 * DAY, 8, Habits(), seed=0)
    deciles = statistics.quantiles([run for user in users for visit in user.visits for run, _ in visit.cells], n=10)
    assert (deciles[4], deciles[8]) == (5, pytest.approx(32, abs=2))
    for user in users:
        times = [time for visit in user.visits for time in (visit.start, visit.end)]
        assert times == sorted(times)
        assert user.visits[-1].closes
