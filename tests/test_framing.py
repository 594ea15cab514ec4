import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msgode.streams.framing import Cadence, Framer
from msgode.streams.records import MAX_CHANNELS, MAX_NODES, Observation, Origin


def at(t, run=None, edges=None, **nodes):
    return Observation("s", t, nodes or {"a": [t], "b": [-t]}, edges, run, Origin(offset=int(min(abs(t), 1e9))))


def feed(observations, step=1.0, context=10, first=5, stride=3):
    framer = Framer(Cadence(step, context, first, stride))
    framer.queue.extend(observations)
    return framer, list(iter(framer.advance, None))


def due(ticks):
    return [tick.t for tick in ticks if tick.due]


@pytest.mark.parametrize("step", [1.0, None])
def test_ticks_come_after_the_warm_up_and_then_every_stride(step):
    _, ticks = feed(map(at, range(15)), step)
    assert due(ticks) == [4, 7, 10, 13]
    assert [tick.new for tick in ticks] == [5, 3, 3, 3]
    assert ticks[-1].frames.values[-10:, 0, 0].tolist() == list(range(4, 14))
    assert ticks[0].frames.step == 1


def test_where_frames_come_whole_a_missing_node_is_not_waited_for_until_one_comes_apart():
    whole = [*map(at, (0, 1, 1, 2, 3)), at(4, a=[4])]
    assert due(feed(whole)[1]) == [4]
    framer, ticks = feed([*whole, at(4, b=[-4]), at(5), at(6), at(7, a=[7])])
    assert due(ticks) == [4]
    assert framer.close().frames.values[4, :, 0].tolist() == [4, -4]


def test_a_frame_with_a_missing_node_closes_when_a_later_one_begins_or_on_request():
    partial = [at(0, a=[0]), at(0, b=[0]), *map(at, range(1, 4)), at(4, a=[4])]
    framer, ticks = feed(partial)
    assert ticks == []
    assert np.isnan(framer.close().frames.values[-1, 1, 0])
    assert due(feed([*partial, at(5)])[1]) == [4]
    assert due(feed([*partial, at(4.2, b=[0])])[1]) == [4.2]


def test_sensors_on_their_own_clocks_share_frames_and_keep_their_times():
    times = [(frame + lag, name) for frame in range(200) for lag, name in ((0, "a"), (0.3, "b"), (0.6, "c"))]
    _, ticks = feed([at(t, **{name: [t]}) for t, name in times], step=None, first=10, stride=10)
    assert len(ticks) in (19, 20)
    frames = ticks[-1].frames
    assert frames.step == 1
    assert (frames.times == frames.values[..., 0]).all()


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("jitter", "seen"), [(0, 0.45), (0.3, 1), (0.3, 0.7)])
def test_the_step_is_found_in_time_despite_jitter_and_missing_nodes(seed, jitter, seen):
    rng = np.random.default_rng(seed)
    times = np.arange(50) + rng.uniform(-jitter, jitter, 50)
    records = [Observation("s", t, {name: [0] for name in "abcde" if rng.random() < seen}) for t in times]
    first = feed(records, step=None, context=50, first=20)[1][0]
    assert first.frames.step == pytest.approx(1, rel=0.25 * jitter)
    assert first.t < 25


def test_a_step_measured_slightly_wrong_loses_no_frame():
    _, ticks = feed([at(frame * 1.03) for frame in range(300)])
    assert not any(np.isnan(tick.frames.values).any() for tick in ticks)
    assert sum(tick.new for tick in ticks) == 299


def test_a_slightly_late_value_fills_its_frame_and_a_very_late_one_is_rejected():
    framer, ticks = feed([*(at(t) for t in range(30) if t != 27), at(27), at(2), at(30), at(31)])
    assert ticks[-1].frames.values[-5:, 0, 0].tolist() == [27, 28, 29, 30, 31]
    assert [(rejection.reason, rejection.origin.offset) for rejection in framer.rejected] == [("late", 2)]


@pytest.mark.parametrize("step", [1.0, None])
@pytest.mark.parametrize("place", [2, 12])
def test_one_timestamp_from_the_future_costs_only_itself(step, place):
    observations = [*map(at, range(40))]
    framer, ticks = feed([*observations[:place], at(1e9), *observations[place:]], step)
    assert [rejection.reason for rejection in framer.rejected] == ["bad_time"]
    assert due(ticks)[-3:] == [31, 34, 37]
    assert sum(tick.restarted for tick in ticks) == 1


def test_a_long_gap_restarts_the_history_and_loses_nothing():
    framer, ticks = feed(map(at, [*range(7), *range(1000, 1005)]))
    assert [(tick.t, tick.due, tick.restarted) for tick in ticks] == [
        (4, True, True),
        (6, False, False),
        (1004, True, True),
    ]
    assert not framer.rejected


@pytest.mark.parametrize("later", [[at(t) for t in range(20)], [at(t, a=[t, t]) for t in range(120, 140)]])
def test_a_clock_or_a_width_that_changed_for_good_is_followed(later):
    framer, ticks = feed([*map(at, range(100, 120)), *later])
    assert len(framer.rejected) == 4
    assert ticks[-1].t >= later[-3].t
    assert ticks[-1].frames.values[-1, 0, 0] == ticks[-1].t


def test_edges_hold_until_replaced_or_the_run_ends():
    edges = {0: [("b", "a", "x"), ("a", "ghost", "")], 6: []}
    _, ticks = feed([*(at(t, "one", edges.get(t)) for t in range(8)), *(at(t, "two") for t in range(5))])
    assert [tick.frames.edges[-1] for tick in ticks] == [((1, 0, "x"),), (), None]
    assert [tick.restarted for tick in ticks] == [True, False, True]


def test_too_many_nodes_are_refused_by_name():
    framer, _ = feed([at(0, **{f"n{index}": [0] for index in range(MAX_NODES + 1)})])
    assert [(r.reason, r.detail) for r in framer.rejected] == [
        ("too_large", f"a stream may have at most {MAX_NODES} nodes, not {MAX_NODES + 1}")
    ]


MESSY = st.lists(
    st.tuples(
        st.sampled_from([1, 1, 1, 1, 0, 0.4, 3, -2, 50, -50, 1e9]),
        st.dictionaries(st.sampled_from("abc"), st.lists(st.none() | st.floats(-1, 1), min_size=1, max_size=2)),
        st.sampled_from([None] * 12 + ["other"]),
    ),
    max_size=80,
)


@given(MESSY, st.sampled_from([1.0, None]))
def test_any_sequence_gives_bounded_ticks_however_it_is_batched(moves, step):
    times = np.cumsum([move[0] for move in moves]).tolist()
    observations = [Observation("s", t, nodes, None, run) for t, (_, nodes, run) in zip(times, moves, strict=True)]
    whole, ticks = feed(observations, step)
    single, trickled = Framer(Cadence(step, 10, 5, 3)), []
    for observation in observations:
        single.queue.append(observation)
        trickled += iter(single.advance, None)
    assert [(tick.t, tick.new) for tick in ticks] == [(tick.t, tick.new) for tick in trickled]
    assert whole.rejected == single.rejected
    for tick in ticks:
        assert 0 < tick.new <= len(tick.frames.values) == len(tick.frames.edges)
        assert np.nanmax(tick.frames.times) <= tick.t


def apart(observations):
    """One record for each node."""
    return [at(own.t, **{name: row}) for own in observations for name, row in own.nodes.items()]


def many(t):
    return at(t, **{name: [t] for name in "abcdefgh"})


@pytest.mark.parametrize(
    ("observations", "counts"),
    [
        ([*map(at, range(20))], {}),
        (apart(map(at, range(20))), {}),
        ([*map(at, (0, 1, 1, 2, 1))], {"repeated": 2, "out_of_order": 1}),
        ([at(0), at(0, a=[7]), at(1), at(1.1)], {"collided": 1, "crowded": 1}),
        ([*map(at, (0, 2, 1, 3, 7))], {"gap": 2, "out_of_order": 1}),
        ([*map(at, (*range(9), *range(100, 120), *range(20)))], {"clock_jump": 2}),
        ([*map(at, range(9)), *(at(t, a=[t], c=[t]) for t in range(9, 40))], {"node_appeared": 1, "node_silent": 1}),
    ],
)
def test_each_irregularity_is_counted(observations, counts):
    assert feed(observations)[0].noted == counts


@pytest.mark.parametrize("step", [1.0, None])
@pytest.mark.parametrize("place", [0, 1, 30])
@pytest.mark.parametrize("wild", [1e9, -1e9])
def test_one_wild_timestamp_on_many_records_makes_no_other_late(step, place, wild):
    frames = [*map(many, range(60))]
    framer, ticks = feed(apart([*frames[:place], many(wild), *frames[place:]]), step)
    assert all(rejection.origin.offset == 1e9 for rejection in framer.rejected)
    assert len(due(ticks)) >= 16
    assert ticks[-1].frames.values[-10:, :, 0].tolist() == [[t] * 8 for t in ticks[-1].t - np.arange(9, -1, -1)]


@pytest.mark.parametrize("offset", [-1000, 1000])
def test_a_burst_from_one_sensor_with_a_wrong_clock_costs_only_itself(offset):
    frames, burst = [*map(many, range(40))], [at(offset + t, a=[0]) for t in range(8)]
    framer, ticks = feed([*apart(frames[:20]), *burst, *apart(frames[20:])])
    assert (len(framer.rejected), due(ticks)) == (8, list(range(4, 40, 3)))


def test_the_first_observations_may_come_out_of_order():
    framer, ticks = feed(map(at, (2, 0, 1, 3, 4)))
    assert (framer.rejected, ticks[0].frames.values[:, 0, 0].tolist()) == ([], [0, 1, 2, 3, 4])


@pytest.mark.parametrize("step", [0.2, 0.5, 1.5, 4, 30])
@pytest.mark.parametrize("split", [list, apart])
def test_a_new_rate_is_followed_unless_the_step_is_set(step, split):
    observations = split(map(at, [*range(100), *(100 + step * np.arange(150)).tolist()]))
    framer, ticks = feed(observations, step=None)
    assert (ticks[0].frames.step, ticks[-1].frames.step) == (1, step)
    assert not np.isnan(ticks[-1].frames.values).any()
    assert (framer.noted["rate_change"] + framer.noted["clock_jump"], framer.rejected) == (1, [])
    assert feed(observations)[1][-1].frames.step == 1


@pytest.mark.parametrize("gaps", ["exponential", "geometric"])
def test_random_arrivals_and_dropouts_are_no_new_rate(gaps):
    times = getattr(np.random.default_rng(0), gaps)(0.4, 20_000).cumsum().tolist()
    assert not feed(map(at, times), step=None, context=50, first=20)[0].noted["rate_change"]


def named(t, **values):
    return Observation("s", t, {"a": list(values.values())}, features={"a": tuple(values)})


def test_named_features_find_their_places_and_keep_them():
    whole = [named(0, y=2), *(named(t, y=2, x=1) if t % 2 else named(t, x=1, y=2) for t in range(1, 5))]
    assert feed(whole)[1][0].frames.features == {"a": ("y", "x")}
    single = [named(t, **{name: value}) for t in range(5) for name, value in (("x10", 2), ("x9", 1))]
    framer, ticks = feed([*single, *(named(t, a=0, x9=1, x10=2) for t in range(5, 8))])
    assert [(tick.frames.features["a"], tick.frames.values[-1, 0].tolist()) for tick in ticks] == [
        (("x9", "x10"), [1, 2]),
        (("x9", "x10", "a"), [1, 2, 0]),
    ]
    assert not framer.rejected


def test_sensors_whose_names_never_recur_are_refused_past_the_limit():
    for step in 1.0, None:
        framer, _ = feed((at(0, **{f"n{index}": [0]}) for index in range(MAX_CHANNELS + 10)), step)
        assert {rejection.reason for rejection in framer.rejected} == {"too_large"}


@given(
    st.lists(
        st.tuples(st.integers(0, 4), st.sampled_from("abc"), st.permutations("xyz"), st.integers(1, 3)), min_size=1
    )
)
def test_every_named_value_lands_in_its_own_cell(reports):
    cells, framer = {}, Framer(Cadence(1.0, 10, 99, 99))
    for number, (t, node, names, count) in enumerate(reports):
        own = {name: number + place / 4 for place, name in enumerate(names[:count])}
        cells |= {(t, node, name): value for name, value in own.items()}
        framer.queue.append(Observation("s", t, {node: list(own.values())}, features={node: tuple(own)}))
    assert framer.advance() is None
    frames, start = framer.finish().frames, min(t for t, *_ in reports)
    assert cells == {
        (start + t, frames.nodes[n], frames.features[frames.nodes[n]][f]): frames.values[t, n, f]
        for t, n, f in np.argwhere(~np.isnan(frames.values)).tolist()
    }
