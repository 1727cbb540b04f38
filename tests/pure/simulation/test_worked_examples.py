"""Replays small enough to work out on paper. Saving, restarting and checkpointing take 1 minute, and resuming 2."""

from datetime import timedelta

import pytest

from sublet.planner.policy import Policy, Share
from sublet.simulation.scenario import Costs, Settings, Workload
from sublet.simulation.sessions import User, Visit
from tests.pure.simulation.build import job, run, user, waits

# It has its pod at minute 1, runs a cell until 11, may lend from 41, and comes back at 211.
LUNCH = user((10, 200), (10, 1))


def test_fifo_lets_nothing_pass_a_blocked_job():
    outcome = run("fifo", job(1, 0, 100, "a"), job(2, 10, 50, "b"), job(1, 20, 10, "c"), period=200)
    assert waits(outcome) == {"a": 0, "b": 90, "c": 130}
    assert (outcome.wait.p95_minutes, outcome.wait.max_minutes) == (130, 130)
    assert {size: each.mean_minutes for size, each in outcome.wait_by_size.items()} == {"1 GPU": 65, "2-4 GPUs": 90}
    assert outcome.gpu_use == pytest.approx((100 + 2 * 50 + 10) / (2 * 200))
    # Work waits from minute 10 to 150: for 90 minutes beside one free GPU, then for 50 beside none.
    assert outcome.use_while_work_waits == outcome.use_of_wanted_gpus == pytest.approx((90 / 2 + 50) / 140)
    assert outcome.minutes_well_used == pytest.approx(50 / 140)
    assert outcome.free_while_work_waits == pytest.approx(90 / 2 / 140)
    assert outcome.minutes_only_whole_nodes_wanted == pytest.approx(10 / 140)


def test_backfill_lets_any_job_pass_a_blocked_one():
    outcome = run("backfill", job(1, 0, 100, "a"), job(2, 10, 50, "b"), job(1, 20, 200, "c"))
    assert waits(outcome) == {"a": 0, "b": 210, "c": 0}


def test_a_move_costs_a_checkpoint_and_a_resume():
    jobs = job(1, 0, 100, "moved", preemptible=True), job(1, 1, 100, "firm"), job(2, 10, 10, "large")
    outcome = run("sublet", *jobs, nodes=2)
    assert (waits(outcome), outcome.moves) == ({"moved": 1 + 2, "firm": 0, "large": 1}, 1)


def test_jobs_that_are_left_out_count_for_nothing():
    fitting, too_large = [job(8, 0, 3000), job(4, 3000, 10)], job(64, 9000, 9000, "other")
    with_it, without = (Workload(jobs, Settings()).on(2) for jobs in ([*fitting, too_large], fitting))
    assert with_it.left_out == {"jobs that do not fit the cluster": 1}
    assert (with_it.load, with_it.users, with_it.period) == (without.load, without.users, without.period)


def test_gpus_that_the_waiting_work_could_not_fill_are_not_counted_as_wanted():
    policy = Policy(namespaces={"a": Share(cap=1)})
    outcome = run("sublet", job(1, 0, 10, "a"), job(1, 0, 10, "a"), nodes=2, policy=policy)
    assert waits(outcome) == {"a": 5}
    assert (outcome.use_while_work_waits, outcome.use_of_wanted_gpus) == (1 / 4, 1 / 2)


def test_fairness_is_the_share_of_gpus_that_are_with_the_team_they_are_due_to():
    jobs = job(1, 0, 100, "a"), job(1, 0, 100, "a"), job(1, 0, 10, "b")
    assert run("fifo", *jobs).fairness == 0.5
    assert run("sublet", *jobs).fairness == 1


@pytest.mark.parametrize(
    ("scheduler", "wait", "interruptions", "restarts", "lost", "user_minutes", "recovered_minutes"),
    [
        ("fifo", 400, 0, 0, 0, 1, 0),  # the notebook is closed at minute 500
        ("culler", 0, 1, 2, 2, 2, 100),  # it is stopped at 41, and again after its second cell
        ("sublet", 2, 0, 2, 0, 1, 100),  # a save and a restart; the GPUs are back at 155
        ("oracle", 0, 0, 2, 0, 0, 100),
    ],
)
def test_a_job_during_lunch(scheduler, wait, interruptions, restarts, lost, user_minutes, recovered_minutes):
    outcome = run(scheduler, job(2, 100, 50), users=[LUNCH])
    assert outcome.wait.mean_minutes == wait
    assert (outcome.interruptions, outcome.notebook_restarts, outcome.variables_lost) == (interruptions, restarts, lost)
    assert outcome.user_wait_minutes == user_minutes
    assert outcome.recovered_gpu_hours * 60 == pytest.approx(recovered_minutes)


@pytest.mark.parametrize(("scheduler", "wait"), [("sublet", 41 + 2 - 5), ("oracle", 40 - 5), ("culler", 41 - 5)])
def test_nobody_lends_before_idle_after(scheduler, wait):
    assert run(scheduler, job(2, 5, 50), users=[LUNCH]).wait.mean_minutes == wait


def test_saves_and_restarts_are_charged():
    assert run("sublet", job(2, 100, 50), users=[LUNCH], costs=Costs(save=4, restart=3)).wait.mean_minutes == 7


def test_a_notebook_lends_no_more_than_the_job_needs():
    outcome = run("sublet", job(1, 100, 50, "a"), job(1, 110, 20, "b"), users=[LUNCH])
    # Its new pod of minute 102 must be quiet for idleAfter before it lends the second GPU.
    assert waits(outcome) == {"a": 2, "b": 102 + 30 + 2 - 110}


def test_a_user_who_comes_back_during_the_save_calls_the_loan_off():
    outcome = run("sublet", job(2, 209, 50), users=[LUNCH], costs=Costs(save=5))
    assert (outcome.interruptions, outcome.user_wait_minutes) == (0, 1)
    assert outcome.wait.mean_minutes == 221 + 30 + 5 + 1 - 209


def test_a_claim_waits_for_a_job_that_has_no_checkpoint():
    outcome = run("sublet", job(2, 100, 200), users=[LUNCH])
    assert (outcome.interruptions, outcome.preemptions) == (1, 0)
    assert outcome.user_wait_minutes == 1 + (302 + 2 - 211)


def test_a_claim_preempts_a_job_that_then_resumes_from_its_checkpoint():
    outcome = run("sublet", job(2, 100, 200, preemptible=True), users=[LUNCH])
    assert (outcome.interruptions, outcome.preemptions) == (1, 1)
    assert outcome.user_wait_minutes == 1 + 3  # the save, the checkpoint and the restart
    # It stops at 212. The cell ends at 224, the notebook lends again by 256, and the job is at work by 258.
    assert outcome.wait.mean_minutes == 2 + (258 - 212)


def test_a_user_who_never_gets_gpus_leaves_on_time():
    outcome = run("fifo", job(2, 0, 400), users=[user((10, 5), start=100, end=160)])
    assert (outcome.user_wait_minutes, outcome.interruptions) == (60, 0)


def test_a_notebook_left_open_is_interrupted_the_next_day_and_a_closed_one_is_not():
    def two_days(closes):
        visits = [Visit(0, 20, [(10, 60)], closes), Visit(1440, 1460, [(10, 60)], closes=True)]
        return run("culler", job(1, 0, 1), users=[User("team", 1, visits)]).interruptions

    assert (two_days(closes=False), two_days(closes=True)) == (1, 0)


@pytest.mark.parametrize(("guaranteed", "minutes"), [(0, 100 - 10 + 1), (2, 3)])  # the gate, checkpoint and start
def test_guaranteed_gpus_let_a_new_notebook_displace_training(guaranteed, minutes):
    jobs, users = [job(2, 0, 100, preemptible=True)], [user((10, 1), start=10)]
    assert run("sublet", *jobs, users=users, guaranteed_gpus=guaranteed).user_wait_minutes == minutes


def test_priority_preempts_after_the_minimum_run_time():
    jobs = job(2, 0, 100, "low", preemptible=True), job(2, 1, 20, "high", priority=1)
    outcome = run("sublet", *jobs, policy=Policy(min_run_time=timedelta(minutes=10)))
    assert waits(outcome) == {"high": 10, "low": 1 + 20 + 2}


def test_a_job_that_ends_in_time_runs_in_the_gap_before_a_reservation():
    jobs = job(1, 0, 100, "a", deadline=100), job(2, 1, 50, "b")
    assert waits(run("sublet", *jobs, job(1, 2, 30, "c", deadline=60))) == {"a": 0, "b": 99, "c": 0}
    assert waits(run("sublet", *jobs, job(1, 2, 30, "c"))) == {"a": 0, "b": 99, "c": 148}


def test_a_deadline_ends_a_job():
    assert waits(run("fifo", job(2, 0, 100, "a", deadline=30), job(2, 0, 10, "b"))) == {"a": 0, "b": 30}


def test_a_paused_policy_lends_nothing():
    outcome = run("sublet", job(2, 100, 50), users=[LUNCH], policy=Policy(paused=True))
    assert (outcome.wait.mean_minutes, outcome.notebook_restarts) == (400, 0)


def test_the_oracle_runs_the_least_work_first():
    assert waits(run("oracle", job(2, 0, 100, "a"), job(2, 10, 20, "b"))) == {"a": 20, "b": 0}


def test_the_oracle_borrows_from_the_user_who_returns_last():
    soon, late = user((10, 100), (10, 1), gpus=1, end=130), user((10, 300), (10, 1), gpus=1)
    for users in ([soon, late], [late, soon]):
        outcome = run("oracle", job(1, 50, 100), users=users)
        assert (outcome.notebook_restarts, outcome.preemptions) == (2, 0)
