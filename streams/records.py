"""The values that enter and leave the daemon, and the limits on what may enter."""

import hashlib
from collections.abc import Mapping, Sequence
from enum import StrEnum

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

MAX_RECORD_BYTES = 4 * 2**20
MAX_BATCH = 50_000
MAX_DEPTH = 32
MAX_FIELDS = 100_000
MAX_NAME = 256
MAX_NODES = 5_000
MAX_FEATURES = 256
MAX_CHANNELS = 20_000
MAX_EDGES = 100_000
MAX_STREAMS = 20_000
MAX_VALUE = 1e30


class InputError(Exception):
    """A setting, a file or a service that the user must fix. The message is one line and names the cause."""


class UnreachableError(InputError):
    """The service may yet come up."""


class Reason(StrEnum):
    NOT_JSON = "not_json"
    BAD_FORMAT = "bad_format"
    BAD_FIELD = "bad_field"
    BAD_TIME = "bad_time"
    BAD_VALUE = "bad_value"
    WRONG_WIDTH = "wrong_width"
    LATE = "late"
    TOO_LARGE = "too_large"
    TOO_MANY_STREAMS = "too_many_streams"
    UNREADABLE = "unreadable"
    EXPIRED = "expired"


class UnfitError(Exception):
    """A record, or a part of one, must be rejected."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class Irregularity(StrEnum):
    """Something odd about a stream's timing or sensors, which costs no rejection."""

    REPEATED = "repeated"
    COLLIDED = "collided"
    CROWDED = "crowded"
    OUT_OF_ORDER = "out_of_order"
    GAP = "gap"
    CLOCK_JUMP = "clock_jump"
    RATE_CHANGE = "rate_change"
    NODE_APPEARED = "node_appeared"
    NODE_SILENT = "node_silent"
    SPLIT = "split"
    UNKEYED = "unkeyed"


class Origin(Struct, frozen=True, gc=False):
    """Where a record came from. For a file, `topic` is its name and `offset` counts its lines or rows from 1."""

    topic: str = ""
    partition: int = 0
    offset: int = 0
    value: bytes = b""
    key: bytes | None = None
    timestamp: int | None = None
    """Kafka's, in milliseconds."""


Links = Sequence[tuple[str, str, str]]
"""Directed (source, target, kind) edges. The kind is "" where none was given."""

Features = Mapping[str, tuple[str, ...]]
"""The names of nodes' values."""
LONE = "value"
"""The name of a value that has none but its node's."""


class Observation(Struct, frozen=True):
    """Some or all of a stream's nodes at one moment. None and NaN both mean a missing value."""

    stream: str
    t: float
    """Seconds."""
    nodes: Mapping[str, Sequence[float | None]]
    edges: Links | None = None
    """None keeps the run's earlier edges."""
    run: str | None = None
    origin: Origin = Origin()
    features: Features | None = None
    """Values that are named here may come in any order, or a few at a time. Others are known by their place."""


class Rejection(Struct, frozen=True):
    reason: Reason
    detail: str
    origin: Origin


Record = Observation | Rejection


class NodeForecast(Struct, frozen=True, omit_defaults=True):
    """[horizon, features] each. `lower` to `upper` is a 90% interval."""

    mean: NDArray[np.float64]
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
    unobserved: tuple[int, ...] = ()
    """Features with no value in the context. They repeat their last value in this run, or 0 if there never was one."""


class Forecast(Struct, frozen=True, omit_defaults=True):
    id: str
    stream: str
    run: str | None
    t: float
    mode: str | None
    mode_name: str | None
    times: NDArray[np.float64]
    nodes: dict[str, NodeForecast]
    features: Features | None = None
    part: int | None = None
    parts: int | None = None


class EventKind(StrEnum):
    DRIFT = "drift"
    SWITCHED = "switched"
    LEARNING = "learning"
    CREATED = "created"
    REFINED = "refined"
    DISCARDED = "discarded"
    MERGED = "merged"


class Evidence(Struct, frozen=True):
    reason: str
    errors: dict[str, float]
    """The errors that were compared."""
    start: float
    """When the change is thought to have begun, on the stream's clock."""
    run: str | None
    """The run whose clock that is."""


class Event(Struct, frozen=True):
    id: str
    stream: str
    run: str | None
    t: float
    event: EventKind
    mode: str | None
    previous: str | None
    evidence: Evidence


Output = Forecast | Event | Rejection


def check_size(nodes: int, features: int, edges: int = 0) -> None:
    for count, limit, what in (
        (nodes, MAX_NODES, "nodes"),
        (features, MAX_FEATURES, "values per node"),
        (nodes * features, MAX_CHANNELS, "values per frame"),
        (edges, MAX_EDGES, "edges"),
    ):
        if count > limit:
            raise UnfitError(Reason.TOO_LARGE, f"a stream may have at most {limit} {what}, not {count}")


def stable_id(*parts: str | float | None) -> str:
    """The same id for the same parts, so that a consumer can drop repeats."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()
