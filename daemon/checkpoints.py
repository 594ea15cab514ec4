"""When streams' states are saved, and when offsets are committed. This order is the delivery promise:

1. The source's position is noted, with the streams that have changed since the last checkpoint.
2. Their states are taken, a few at a time, while the loop goes on.
3. A state is sent once every output that came before it has been acknowledged.
4. When all of those states have been acknowledged too, the position is committed.
"""

from collections import deque
from collections.abc import Callable, Iterable
from time import monotonic, sleep

from msgode.streams.consumer import KafkaSource, Position
from msgode.streams.ledger import Writing
from msgode.streams.transport import MAX_BACKLOG_BYTES, Sink

# Checkpoints come as often as keeps their traffic to this rate, within these bounds.
BYTES_PER_SECOND, LEAST_SECONDS, MOST_SECONDS = 1 << 20, 1.0, 60.0
# So many changed streams start one at once. Most of them will have been refused, and are then forgotten.
MOST_CHANGED = 50_000
# States are taken for this long in one turn of the loop, or for this share of a slow turn.
SLICE_SECONDS, SLICE_SHARE = 0.005, 0.2


class Checkpoints:
    def __init__(self, source: KafkaSource, sink: Sink, save: Callable[[str], bytes | None]) -> None:
        self._source, self._sink, self._save = source, sink, save
        self._changed: set[str] = set()
        self._position: Position | None = None
        """That of the checkpoint in progress."""
        self._untaken: set[str] = set()
        self._held: deque[tuple[int, list[Writing], int]] = deque()
        """How many outputs came before a state, its records, and its size."""
        self._sent = self._bytes = self._held_bytes = 0
        self._begun = self._due = 0.0

    @property
    def overdue(self) -> bool:
        """Whether the one in progress is taking so long that something must be wrong."""
        return self._position is not None and monotonic() - self._begun > MOST_SECONDS

    def note(self, streams: Iterable[str]) -> None:
        self._changed.update(streams)

    def advance(self, worked: float = 0) -> None:
        """Do a little, in a turn that has `worked` for so many seconds."""
        if self._position is None and (monotonic() >= self._due or len(self._changed) > MOST_CHANGED):
            self._begin()
        if self._position is None:
            return
        changelog = self._source.changelog
        until = monotonic() + max(SLICE_SECONDS, SLICE_SHARE * worked)
        room = MAX_BACKLOG_BYTES - (changelog.backlog if changelog else 0)
        while self._untaken and self._held_bytes < room and monotonic() < until:
            self._take(self._untaken.pop())
        acknowledged = self._sink.acknowledged()
        while self._held and self._held[0][0] <= acknowledged and self._source.member.leased:
            _, writings, size = self._held.popleft()
            self._held_bytes -= size
            self._source.store(writings)
        stored = not changelog or changelog.flush(0)
        if stored and acknowledged >= self._sent and not (self._untaken or self._held):
            self._source.commit(self._position)
            self._position = None
            self._due = self._begun + min(max(self._bytes / BYTES_PER_SECOND, LEAST_SECONDS), MOST_SECONDS)

    def complete(self, seconds: float) -> bool:
        """Make one that covers everything so far. Returns whether there was time."""
        deadline = monotonic() + seconds
        self._begin()
        while self._position is not None and monotonic() < deadline:
            self.advance(0.1)
            sleep(0.002)
        return self._position is None

    def _begin(self) -> None:
        self._position, self._sent = self._source.position(), self._sink.sent
        self._untaken, self._changed = self._untaken | self._changed, set()
        self._bytes, self._begun = 0, monotonic()

    def _take(self, stream: str) -> None:
        self._changed.discard(stream)
        state = self._save(stream)
        if writings := self._source.pack(stream, state):
            self._held.append((self._sink.sent, writings, size := len(state or b"")))
            self._held_bytes, self._bytes = self._held_bytes + size, self._bytes + size
