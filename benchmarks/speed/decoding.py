"""What each form of input costs per value, beside the native form, and the memory that a large file takes."""

import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import msgspec
import numpy as np

from benchmarks import forms
from benchmarks.speed.bench import Bench, Row, race
from msgode.streams import files
from msgode.streams.decoding import decoder
from msgode.streams.mapping import Input
from msgode.streams.records import Observation, Origin

SHAPES = (5, 4), (100, 3)
_READER = """
import os, pathlib, sys, time
from benchmarks.processes import peak_megabytes
from msgode.streams import files, mapping
count = sum(1 for _ in files.read(pathlib.Path(sys.argv[1]), mapping.Input()))
print(count, f"{time.process_time():.1f} {peak_megabytes(os.getpid()):.0f}")
"""


def _frames(nodes: int, features: int, values: int) -> list[forms.Frame]:
    shape = max(values // (nodes * features), 2), nodes, features
    return forms.frames_of({"rig": np.random.default_rng(0).normal(size=shape).round(6)})


def _decoding(mapping: dict[str, Any], values: Sequence[bytes]) -> Callable[[], list[Any]]:
    decode = decoder(msgspec.convert(mapping, Input))
    return lambda: [*chain.from_iterable(decode(Origin("topic", 0, 0, value)) for value in values)]


def _native_alike(frames: Sequence[forms.Frame], records: int) -> list[bytes]:
    """The native form, cut into as many records."""
    parts = frames
    if records > len(frames):
        parts = [forms.Frame(own.stream, own.ms, {node: row}) for own in frames for node, row in own.nodes.items()]
    if records > len(parts):
        parts = [forms.Frame(own.stream, own.ms, {name: {"": v}}) for own in frames for name, v in own.flat.items()]
    return [forms.native(own)[0] for own in parts]


def messages(bench: Bench) -> Iterator[Row]:
    with forms.registry() as registry:
        for nodes, features in SHAPES:
            frames = _frames(nodes, features, bench.size(6_000, 100))
            count, whole = len(frames) * nodes * features, _decoding({}, _native_alike(frames, 0))
            for name, (mapping, write) in (forms.MESSAGES | {"avro": forms.avro(registry.url, frames[0])}).items():
                values = [value for frame in frames for value in write(frame)]
                works = {"own": _decoding(mapping, values), "whole": whole}
                assert all(isinstance(record, Observation) for record in works["own"]())
                works["alike"] = _decoding({}, _native_alike(frames, len(values)))
                times = race(works, bench.size(101, 1), 0.004)
                yield {
                    "Form": name,
                    "Frame": f"{nodes} x {features}",
                    "Values in a record": f"{count // len(values)}",
                    "µs a value": f"{times['own'] / count * 1e6:.2f}",
                    "Times native, in as many records": f"{times['own'] / times['alike']:.1f}",
                    "Times native, in whole frames": f"{times['own'] / times['whole']:.1f}",
                }


def changing_fields(bench: Bench) -> Iterator[Row]:
    """Each message has its own random half of 100 fields, so that nothing worked out for one serves another."""
    rng = np.random.default_rng(0)
    frames = [
        forms.Frame(own.stream, own.ms, {node: row for node, row in own.nodes.items() if rng.random() < 0.5})
        for own in _frames(100, 1, bench.size(12_000, 100))
    ]
    mapping, write = forms.MESSAGES["wide"]
    own, native = ([value for frame in frames for value in writer(frame)] for writer in (write, forms.native))
    works = {"own": lambda: _decoding(mapping, own)(), "native": _decoding({}, native)}
    times = race(works, bench.size(31, 1), 0.004)
    count = sum(len(frame.nodes) for frame in frames)
    yield {"µs a value": f"{times['own'] / count * 1e6:.2f}", "Times native": f"{times['own'] / times['native']:.0f}"}


def _read(path: Path, mapping: Input) -> None:
    deque(files.read(path, mapping), 0)


def recordings(bench: Bench) -> Iterator[Row]:
    for nodes, features in SHAPES:
        frames = _frames(nodes, features, bench.size(2_000_000, 100))
        with TemporaryDirectory() as folder:
            works = {
                name: partial(_read, write(Path(folder), frames), Input(**mapping))
                for name, (mapping, write) in forms.FILES.items()
            }
            times = race(works, bench.size(3, 1), 0)
        for name, seconds in times.items():
            cost = f"{seconds / (len(frames) * nodes * features) * 1e6:.2f}"
            ratio = f"{seconds / times['jsonl']:.1f}"
            yield {"File": name, "Frame": f"{nodes} x {features}", "µs a value": cost, "Times jsonl": ratio}


def large_files(bench: Bench) -> Iterator[Row]:
    """Rows in a random order, read by a process of their own."""
    for rows, columns in [(100, 20)] if bench.quick else [(100_000, 20), (10_000_000, 20), (30_000, 4_000)]:
        with TemporaryDirectory() as folder:
            cells = ", ".join(f'round(random(), 6) as "n{at // 4}.f{at % 4}"' for at in range(columns))
            path = Path(folder, "large.csv")
            duckdb.sql(f"select range * 7919 % {rows} as t, {cells} from range({rows})").to_csv(str(path))
            count, seconds, peak = subprocess.check_output([sys.executable, "-c", _READER, path], text=True).split()
            assert int(count) == rows
            size = f"{path.stat().st_size / 1e6:,.0f}"
            yield {
                "Rows": f"{rows:,}",
                "Columns": f"{columns:,}",
                "File, MB": size,
                "Seconds": seconds,
                "Peak, MB": peak,
            }
