from sublet_workloads.common import timing


def test_the_rate_counts_deferred_work_and_leaves_out_the_warm_up_and_an_outlier(monkeypatch):
    clock, queued = [0.0], []
    costs = iter([100] + [0.5] * 4 + [50] * 4 + [0.5] * 4)
    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])

    def synchronise():
        clock[0] += sum(queued)
        queued.clear()

    timer = timing.Timer(warm_up=1, rounds=3, steps=4)
    assert timer.steps_per_second(lambda: queued.append(next(costs)), synchronise) == 2
