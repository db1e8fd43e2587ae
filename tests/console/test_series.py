from mcpsup.console.series import Series


def sample(calls, seconds=0.0, memory=0):
    others = dict.fromkeys(("failed_calls", "error_calls"), 0)
    return {"calls": calls, "seconds": seconds, "memory": memory, **others}


def test_totals_become_calls_and_mean_latency_for_each_step():
    series = Series()
    series.add(1000, sample(500, 90))
    series.add(1011, sample(502, 91, memory=64))
    series.add(1012, sample(504, 92, memory=32))
    points = series.points(1020, 30, 30)
    assert (points["calls"], points["latency"]) == ([0, 4, 0], [None, 0.5, None])
    assert points["memory"] == [None, 32, None]


def test_a_server_that_counts_from_zero_again_has_no_negative_calls():
    series = Series()
    series.add(1000, sample(500))
    series.add(1001, sample(3))
    assert series.points(1001, 10, 1)["calls"] == [3]


def test_only_the_last_hour_is_kept():
    series = Series()
    for step in range(1000):
        series.add(step * 10, sample(step))
    points = series.points(9990, 10**9, 30)
    assert (points["step"], points["calls"]) == (120, [12] * 30)
    assert sum(series.points(10**9, 3600, 30)["calls"]) == 0
