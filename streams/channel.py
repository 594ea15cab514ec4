"""A topic on which every replica hears every parcel. A thread reads it, so the loop never waits."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from enum import Enum, auto
from itertools import count, takewhile
from queue import Empty, Full, Queue
from threading import Event as Flag
from threading import Thread

from msgode.streams.cluster import Cluster
from msgode.streams.parcels import DamagedError, Joiner, Parcel
from msgode.streams.records import UnreachableError
from msgode.streams.tail import follow

log = logging.getLogger(__name__)


class Mark(Enum):
    START = auto()
    """Reading begins, or begins again because the topic was made anew."""
    CAUGHT_UP = auto()


News = Parcel | Mark | DamagedError


class Channel:
    def __init__(self, cluster: Cluster, topic: str, mend: Callable[[], object], *, from_end: bool = False) -> None:
        """`mend` is called before each new try, since the topic may have been deleted."""
        self._mend = mend
        self._news: Queue[News | Exception] = Queue(64)
        self._stop = Flag()
        Thread(target=self._listen, args=(cluster, topic, from_end), name=topic, daemon=True).start()

    def receive(self) -> Iterator[News]:
        """What has come so far. Raises InputError if the topic may not be read."""
        for _ in range(self._news.qsize()):
            with suppress(Empty):
                news = self._news.get_nowait()
                if isinstance(news, Exception) and not isinstance(news, DamagedError):
                    raise news
                yield news

    def close(self) -> None:
        self._stop.set()

    def _listen(self, cluster: Cluster, topic: str, from_end: bool) -> None:
        for tries in takewhile(lambda _: not self._stop.is_set(), count()):
            self._tell(Mark.START)
            joiner = Joiner()
            try:
                if tries:
                    self._mend()
                with closing(follow(cluster, topic, self._stop, from_end=from_end)) as records:
                    for record in records:
                        self._tell(_opened(joiner, record.key, record.value) if record else Mark.CAUGHT_UP)
            except UnreachableError as error:
                log.warning("%s; trying again", error)
                self._stop.wait(2)
            except Exception as error:
                self._tell(error)
                return

    def _tell(self, news: News | Exception | None) -> None:
        while news and not self._stop.is_set():
            with suppress(Full):
                self._news.put(news, timeout=0.5)
                return


def _opened(joiner: Joiner, key: bytes | None, value: bytes | None) -> News | None:
    try:
        return joiner.add(key, value)
    except DamagedError as error:
        return DamagedError(f"{key!r:.120}: {error}")
