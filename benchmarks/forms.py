"""One recording, written in every form that the product reads, each with the mapping that it needs."""

import csv
import gzip
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

import duckdb
import numpy as np
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

START_MS, STEP_MS = 1_720_474_028_903, 100


@dataclass(frozen=True)
class Frame:
    stream: str
    ms: int
    nodes: dict[str, dict[str, float]]

    @property
    def iso(self) -> str:
        return (datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=self.ms)).isoformat(timespec="milliseconds")

    @property
    def flat(self) -> dict[str, float]:
        return {f"{node}.{feature}": value for node, own in self.nodes.items() for feature, value in own.items()}


def frames_of(streams: dict[str, np.ndarray]) -> list[Frame]:
    """From [frames, nodes, features] for each stream. The features are f0, f1 and so on."""
    return [
        Frame(
            name,
            START_MS + at * STEP_MS,
            {f"n{n}": {f"f{f}": v for f, v in enumerate(own)} for n, own in enumerate(row)},
        )
        for at, rows in enumerate(zip(*(values.tolist() for values in streams.values()), strict=True))
        for name, row in zip(streams, rows, strict=True)
    ]


def dump(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()


def native(frame: Frame) -> list[bytes]:
    nodes = {node: list(own.values()) for node, own in frame.nodes.items()}
    return [dump({"stream": frame.stream, "t": frame.ms / 1000, "nodes": nodes})]


def _metrics(frame: Frame) -> list[dict[str, Any]]:
    return [
        {"fields": own, "name": node, "tags": {"host": frame.stream}, "timestamp": frame.ms}
        for node, own in frame.nodes.items()
    ]


def _lines(frame: Frame) -> list[bytes]:
    fields = {node: ",".join(f"{name}={value}" for name, value in own.items()) for node, own in frame.nodes.items()}
    return [f"{node},host={frame.stream} {own} {frame.ms}000000\n".encode() for node, own in fields.items()]


def _pack(frame: Frame) -> list[bytes]:
    """The base time is the whole second, and the rest is relative to it."""
    first, *others = ({"n": name, "t": frame.ms % 1000 / 1000, "v": value} for name, value in frame.flat.items())
    return [dump([{"bn": f"{frame.stream}/", "bt": frame.ms // 1000} | first, *others])]


Write = Callable[[Frame], list[bytes]]
MESSAGES: dict[str, tuple[dict[str, Any], Write]] = {
    "native": ({}, native),
    "wide": ({"format": "json"}, lambda own: [dump({"device": own.stream, "time": own.iso} | own.flat)]),
    "nested": (
        {"format": "json", "stream": "meta.id", "time": "meta.at"},
        lambda own: [dump({"meta": {"id": own.stream, "at": own.ms}} | own.nodes)],
    ),
    "narrow": (
        {"format": "json", "node": "sensorId"},
        lambda own: [
            dump({"device": own.stream, "sensorId": name, "timestamp": own.ms, "value": value})
            for name, value in own.flat.items()
        ],
    ),
    "telegraf": ({"format": "telegraf"}, lambda own: [*map(dump, _metrics(own))]),
    "telegraf-batch": ({"format": "telegraf"}, lambda own: [dump({"metrics": _metrics(own)})]),
    "influx": ({"format": "influx"}, _lines),
    "influx-batch": ({"format": "influx"}, lambda own: [b"".join(_lines(own))]),
    "senml": ({"format": "senml"}, _pack),
}


def avro(url: str, example: Frame) -> tuple[dict[str, Any], Write]:
    """Written by Confluent's own serialiser."""
    features = [{"name": name, "type": "double"} for name in example.nodes["n0"]]
    node: object = {"type": "record", "name": "Node", "fields": features}
    fields = [
        {"name": "device", "type": "string"},
        {"name": "time", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        *({"name": name, "type": "Node" if at else node} for at, name in enumerate(example.nodes)),
    ]
    serialise = avro_writer(url, {"type": "record", "name": "Frame", "fields": fields})
    mapping = {"format": "avro", "registry": {"url": url}}
    return mapping, lambda own: [serialise({"device": own.stream, "time": own.ms} | own.nodes)]


def avro_writer(url: str, schema: object) -> Callable[[object], bytes]:
    serialiser = AvroSerializer(SchemaRegistryClient({"url": url}), json.dumps(schema))
    return lambda message: serialiser(message, SerializationContext("any", MessageField.VALUE))


class Registry(ThreadingHTTPServer):
    """A stand-in for the parts of a schema registry's REST API that the client uses."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Answers)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas: list[dict[str, Any]] = []
        """A schema's id, and its version in any subject, is its place here from 1."""
        self.status = 200


class _Answers(BaseHTTPRequestHandler):
    server: Registry

    def do_POST(self) -> None:
        self.server.schemas.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self._answer(200, {"id": len(self.server.schemas)})

    def do_GET(self) -> None:
        found = re.match(r"/(?:schemas/ids|subjects/\w+/versions)/(\d+)", self.path)
        number = int(found[1]) if found else 0
        if not found:
            self._answer(404, {"error_code": 404, "message": "Not found"})
        elif self.server.status != 200:
            self._answer(self.server.status, {"error_code": self.server.status, "message": "refused"})
        elif 0 < number <= len(self.server.schemas):
            self._answer(200, {"id": number, "version": number} | self.server.schemas[number - 1])
        else:
            self._answer(404, {"error_code": 40403, "message": "Schema not found"})

    def _answer(self, status: int, body: object) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(data := dump(body))))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_: object) -> None:
        """Quiet."""


@contextmanager
def registry() -> Iterator[Registry]:
    with Registry() as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def _table(path: Path, frames: Sequence[Frame], delimiter: str = ",", *, narrow: bool = False) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(["stream", "time", *(["sensor", "value"] if narrow else frames[0].flat)])
        for own in frames:
            writer.writerows(
                [own.stream, own.iso, *cells] for cells in (own.flat.items() if narrow else [own.flat.values()])
            )
    return path


def _parquet(folder: Path, frames: Sequence[Frame]) -> Path:
    duckdb.read_csv(_table(folder / "source.csv", frames)).to_parquet(str(folder / "a.parquet"))
    return folder / "a.parquet"


def _spreadsheet(folder: Path, frames: Sequence[Frame]) -> Path:
    """As it is saved in much of Europe, with some rows twice and all of them out of order."""
    rows = [
        ";".join([own.stream, f"{own.ms}000000", *(str(value).replace(".", ",") for value in own.flat.values()), "ok"])
        for own in [*frames, *frames[::7]]
    ]
    header = ";".join(["Stream", "TIMESTAMP", *frames[0].flat, "Note"])
    lines = ["\ufeffRig 4, exported by the logger", "", header, *np.random.default_rng(0).permutation(rows), ";;", ""]
    (folder / "a.CSV").write_bytes("\r\n".join(lines).encode())
    return folder / "a.CSV"


def _folder(folder: Path, frames: Sequence[Frame]) -> Path:
    size = len(frames) // 12 + 1
    for at in range(0, len(frames), size):
        _table(folder / "parts" / f"part{at // size}.csv", frames[at : at + size])
    return folder / "parts"


def _lines_file(path: Path, frames: Sequence[Frame]) -> Path:
    with (gzip.open if path.suffix == ".gz" else open)(path, "wb") as file:
        file.writelines(native(own)[0] + b"\n" for own in frames)
    return path


FILES: dict[str, tuple[dict[str, Any], Callable[[Path, Sequence[Frame]], Path]]] = {
    "jsonl": ({}, lambda folder, frames: _lines_file(folder / "a.jsonl", frames)),
    "jsonl.gz": ({}, lambda folder, frames: _lines_file(folder / "a.jsonl.gz", frames)),
    "csv": ({}, lambda folder, frames: _table(folder / "a.csv", frames)),
    "tsv.gz": ({}, lambda folder, frames: _table(folder / "a.tsv.gz", frames, "\t")),
    "parquet": ({}, _parquet),
    "spreadsheet": ({}, _spreadsheet),
    "folder": ({}, _folder),
    "narrow-csv": ({"node": "sensor"}, lambda folder, frames: _table(folder / "long.csv", frames, narrow=True)),
}
