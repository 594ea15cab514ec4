"""A stream's state, saved and taken up again: by another engine, after eviction, and through the ledger."""

from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka import TopicPartition

import msgode
from msgode.daemon import residents
from msgode.daemon.engine import Engine
from msgode.model.pool import Pool
from msgode.streams import parcels
from msgode.streams.framing import Cadence, Framer, SavedFramer
from msgode.streams.ledger import Ledger
from msgode.streams.member import Claim
from msgode.streams.metronome import Metronome
from msgode.streams.parcels import DamagedError, Joiner
from msgode.streams.records import Event, Forecast, Observation, Origin
from tests.systems import QUICK, observations, only, oscillators


def engine(*overrides, modes=()):
    return Engine(msgode.load_settings(None, [*QUICK, "training.enabled=false", *overrides]), Pool(modes))


def ragged(seed):
    """Sensors on their own clocks, with dropouts, named features, a graph, a wild time, a long gap and a new run."""
    rng, records = np.random.default_rng(seed), []
    for frame in range(160):
        t, run = frame + 500 * (frame > 70), "a" if frame < 110 else "b"
        for node in "xyz"[: 2 + (frame > 40)]:
            if rng.random() < 0.9:
                edges = [("x", "y", str(frame // 30))] if frame % 30 == 0 else None
                names = {node: ("p", "q")[:: rng.choice([1, -1])]}
                values = {node: rng.normal(size=2).tolist()}
                records.append(Observation("s", t + rng.uniform(0, 0.3), values, edges, run, features=names))
        if frame == 50:
            records.append(Observation("s", 1e9, {"x": [0.0, 0.0]}, run=run))
    return records


@given(seed=st.integers(0, 20), cuts=st.sets(st.integers(0, 400), max_size=6), step=st.sampled_from([None, 1.0]))
def test_a_framer_that_is_saved_at_any_record_gives_the_same_ticks(seed, cuts, step):
    def ticks(cuts):
        framer, found = Framer(cadence := Cadence(step, 12, 8, 5)), []
        for at, record in enumerate(ragged(seed)):
            if at in cuts:
                state, framer = msgspec.msgpack.encode(framer.saved()), Framer(cadence)
                framer.resume(msgspec.msgpack.decode(state, type=SavedFramer))
            framer.queue.append(record)
            for own in iter(framer.advance, None):
                frames = own.frames
                found.append((own.t, own.new, own.due, frames.values.tobytes(), frames.edges, frames.features))
        return found

    assert ticks(cuts) == ticks(()) != []


def test_another_engine_goes_on_with_the_same_ids_and_mode_and_beats_the_last_value_at_once(slow_mode):
    values, errors = oscillators(1, 400, seed=5), []
    records = observations(values)
    whole = only(Forecast, engine(modes=[slow_mode]).step(records).outputs)
    for cut in range(203, 303, 11):
        first, second = engine(modes=[slow_mode]), engine(modes=[slow_mode])
        before = only(Forecast, first.step(records[:cut]).outputs)
        second.take_over([], {"stream": first.residents.save("stream")}, 0)
        outputs = second.step(records[cut:]).outputs
        after = only(Forecast, outputs)
        assert [(own.id, own.mode) for own in before + after] == [(own.id, own.mode) for own in whole]
        assert only(Event, outputs) == []
        seen, mean = round(after[0].t * 10) + 1, np.stack([node.mean for node in after[0].nodes.values()], 1)
        errors.append([((guess - values[seen : seen + 8]) ** 2).mean() for guess in (mean, values[seen - 1])])
    forecast, last_value = np.mean(errors, 0)
    assert forecast < 0.2 * last_value


def test_a_forecast_that_waited_for_a_node_is_made_by_the_next_owner():
    records = observations(oscillators(1, 20))
    records[:1] = [Observation("stream", 0.0, {name: row}) for name, row in records[0].nodes.items()]
    records[-1] = Observation("stream", records[-1].t, {"n0": [0.0, 1.0]})
    first, second = engine(), engine()
    assert first.step(records).outputs == first.step([], now=5, behind=True).outputs == []
    second.take_over([], {"stream": first.residents.save("stream")}, 0)
    assert [own.t for own in second.step([], now=1).outputs] == [records[-1].t]


@settings(max_examples=60)
@given(place=st.floats(0, 1, exclude_max=True))
def test_a_state_that_is_cut_short_only_starts_its_stream_afresh(place):
    records, first, second = observations(oscillators(1, 60)), engine(), engine()
    first.step(records[:30])
    state = first.residents.save("stream")
    second.take_over([], {"stream": state[: int(place * len(state))]}, 0)
    assert [round(own.t * 10) for own in second.step(records[30:]).outputs] == [49, 59]


def test_an_idle_stream_leaves_memory_and_comes_back_with_no_gap(slow_mode):
    own, records = engine("streams.idle=100", modes=[slow_mode]), observations(oscillators(1, 230, seed=5))
    own.step(records[:205], now=0)
    own.step([], now=99)
    assert list(own.streams) == ["stream"]
    own.step([], now=101)
    assert (list(own.streams), own.residents.evicted) == ([], 1)
    outputs = own.step(records[205:], now=500).outputs
    assert [(round(made.t * 10), made.mode) for made in outputs] == [(at, slow_mode.id) for at in (209, 219, 229)]
    own.step([], now=1200)
    assert list(own.streams) == ["stream"], "it has shown that it pauses this long"


def test_frames_of_streams_that_have_left_still_go_into_a_job():
    own, results = engine("training.enabled=true"), []
    for number in range(3):
        results.append(own.step(observations(oscillators(1, 180, number), stream=f"s{number}")))
        own.take_over([f"s{number}"], {}, 0)
    assert [len(job.runs) for result in results for job in result.jobs] == [3]
    assert [(event.event, event.stream) for event in only(Event, results[2].outputs)] == [("learning", "s2")]


def test_dormant_streams_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(residents, "DORMANT_BYTES", 5000)
    own, forgotten = engine("streams.idle=1"), set()
    for number in range(20):
        result = own.step(observations(oscillators(1, 20), stream=f"s{number}"), now=10 * number)
        forgotten |= {name for name in result.changed if own.residents.save(name) is None}
    kept = [state for number in range(19) if (state := own.residents.save(f"s{number}"))]
    assert 0 < sum(map(len, kept)) <= 5000
    assert len(forgotten) == 19 - len(kept)


def test_stale_forecasts_are_skipped_and_counted_and_the_cadence_stays():
    records = observations(oscillators(1, 100))
    records = [msgspec.structs.replace(own, origin=Origin(timestamp=1000 + at)) for at, own in enumerate(records)]
    result = engine().step(records, stale=1075)
    assert ([round(own.t * 10) for own in result.outputs], result.skipped) == ([79, 89, 99], 6)


@given(data=st.binary(max_size=600), limit=st.integers(1, 300), order=st.randoms(use_true_random=False))
def test_a_parcel_is_whole_whatever_the_order_of_its_parts(data, limit, order):
    parts, joiner = parcels.split("a#b", data, limit), Joiner()
    mixed = parts[1:] * 2 + parcels.split("a#b", data + b"other" * 100, limit)[1:]
    order.shuffle(mixed)
    assert not any(joiner.add(*part) for part in mixed)
    assert joiner.add(*parts[0]) == ("a#b", data)


@given(key=st.none() | st.binary(max_size=8), at=st.integers(0, 35), bit=st.integers(0, 7))
def test_a_damaged_part_never_gives_a_parcel(key, at, bit):
    [(good, value)] = parcels.split("a", b"12345", 100)
    for record in (good, value[:at] + bytes([value[at] ^ 1 << bit]) + value[at + 1 :]), (key, value[:at]):
        try:
            assert Joiner().add(*record) is None
        except DamagedError:
            continue


def claim(lineage=None, partition=0):
    return Claim(TopicPartition("in", partition), "", 0, None, lineage)


def reading(offset, stream="s"):
    return Observation(stream, 0, {"x": [1.0]}, origin=Origin("in", 0, offset, timestamp=1000 * offset))


def stored(writings):
    return [SimpleNamespace(key=key, value=value, timestamp=0) for own in writings for key, value in own.parts]


def test_records_that_a_saved_state_holds_pass_it_by_and_its_clock_goes_on():
    old, new = (Ledger("g/1", {"in": Metronome(10, narrow=False)}) for _ in range(2))
    old.admit(first := claim(), map(reading, range(5, 9)), shared=False)
    topic, second = stored(old.write("s", b"state", [first], 1000)), claim(first.lineage)
    assert new.restore(new.gather([second], topic)) == ({"s": b"state"}, [])
    again = new.admit(second, [*map(reading, range(7, 11)), reading(8, "other")], shared=False)
    assert [(own.origin.offset, own.t) for own in again] == [(9, 5.4), (10, 5.5), (8, 8)]


@pytest.mark.parametrize("size", [10, 3000])
def test_neither_half_a_write_nor_a_late_one_spoils_a_saved_state(size):
    ledger, first, writes = Ledger("g", {}), claim(), []
    for offset in range(3):
        ledger.admit(first, [reading(offset)], shared=False)
        writes.append(stored(ledger.write("s", bytes([offset]) * size, [first], 1000)))

    def restored(records, lineage=first.lineage, group="g"):
        fresh = Ledger(group, {})
        return fresh.restore(fresh.gather([claim(lineage)], records))

    compacted = {own.key: own for own in [*writes[0], *writes[1], *writes[2][:-1]]}.values()
    assert restored(compacted)[0] == restored([*writes[1], *writes[0]])[0] == {"s": b"\1" * size}
    assert restored(writes[1], group="other") == ({}, [])
    states, erasures = restored(writes[1], "after a reset")
    assert (states, {own.key for own in stored(erasures)}) == ({}, {own.key for own in writes[1]})
    assert restored([*writes[2], *stored(ledger.write("s", None, [first], 1000))]) == ({}, [])
