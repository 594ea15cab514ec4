"""The streams that the engine holds. An idle one goes dormant: only its saved state is kept, until it speaks again."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Iterator

import msgspec

from msgode.daemon.episode import Episode
from msgode.daemon.settings import WindowSettings
from msgode.daemon.stream import SavedStream, Stream

log = logging.getLogger(__name__)

# With no room left, a stream that has been silent this long makes way for a new one.
IDLE_SECONDS = 600.0
DORMANT_BYTES = 64 << 20
# A stream is not idle until it has been silent for so many times its longest pause.
PAUSES = 3


class Residents:
    def __init__(self, window: WindowSettings, limit: int, idle: float, shelve: Callable[[Episode], None]) -> None:
        self.limit = limit
        self.active: OrderedDict[str, Stream] = OrderedDict()
        """The longest silent first."""
        self.evicted = 0
        self._window, self._idle, self._shelve = window, idle, shelve
        self._dormant: OrderedDict[str, tuple[bytes, float]] = OrderedDict()
        """Each one's state, and when it was last heard or taken over."""
        self._bytes = 0

    def heard(self, name: str, now: float) -> Stream | None:
        """None if there is no room for it."""
        if not (stream := self.active.get(name)):
            if len(self.active) >= self.limit:
                if now - (oldest := next(iter(self.active.values()))).heard < IDLE_SECONDS:
                    return None
                self._evict(oldest)
            stream = self.active[name] = self._woken(name, now)
        self.active.move_to_end(name)
        stream.pause, stream.heard = max(0.99 * stream.pause, now - stream.heard), now
        return stream

    def save(self, name: str) -> bytes | None:
        if stream := self.active.get(name):
            return msgspec.msgpack.encode(stream.saved(), enc_hook=lambda array: array.tolist())
        return self._dormant[name][0] if name in self._dormant else None

    def take_over(self, name: str, state: bytes, now: float) -> Stream | None:
        """Returns the stream if it cannot wait to be heard from, because a forecast is due."""
        self.drop(name)
        self._rest(name, state, now)
        saved = _decoded(state)
        return self.heard(name, now) if saved and saved.waiting else None

    def drop(self, name: str) -> None:
        if stream := self.active.pop(name, None):
            stream.close()
        self._bytes -= len(self._dormant.pop(name, (b"",))[0])

    def sweep(self, now: float) -> Iterator[str]:
        """Evict the idle. Gives the names of the dormant streams that are forgotten to make room."""
        idle: list[Stream] = []
        for stream in self.active.values():
            if now - stream.heard <= self._idle or len(idle) == 1000:
                break
            if now - stream.heard > max(PAUSES * stream.pause, stream.framer.span):
                idle.append(stream)
        for stream in idle:
            self._evict(stream)
        while self._dormant:
            name, (_, heard) = next(iter(self._dormant.items()))
            if len(self._dormant) <= 2 * self.limit and (self._bytes <= DORMANT_BYTES or now - heard <= self._idle):
                return
            self.drop(name)
            yield name

    def _evict(self, stream: Stream) -> None:
        state = self.save(stream.name) or b""
        self.drop(stream.name)
        self._rest(stream.name, state, stream.heard)
        self.evicted += 1

    def _rest(self, name: str, state: bytes, heard: float) -> None:
        self._dormant[name] = state, heard
        self._bytes += len(state)

    def _woken(self, name: str, now: float) -> Stream:
        stream = Stream(name, self._window, self._shelve)
        state, stream.heard = self._dormant.pop(name, (b"", now))
        self._bytes -= len(state)
        try:
            if state:
                stream.resume(_DECODER.decode(state))
        except (ValueError, msgspec.DecodeError) as error:
            log.warning("stream %r starts afresh, since its saved state cannot be read: %s", name, error)
        return stream


_DECODER = msgspec.msgpack.Decoder(SavedStream)


def _decoded(state: bytes) -> SavedStream | None:
    try:
        return _DECODER.decode(state)
    except (ValueError, msgspec.DecodeError):
        return None
