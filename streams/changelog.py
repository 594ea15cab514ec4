"""The compacted topic in which streams' states wait for their partition's next owner."""

import logging
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from itertools import takewhile
from threading import Event as Flag
from threading import Thread

from msgode.streams.cluster import Cluster
from msgode.streams.ledger import Found, Ledger, Writing
from msgode.streams.member import Claim
from msgode.streams.outbox import Outbox
from msgode.streams.records import InputError, UnreachableError
from msgode.streams.tail import follow
from msgode.streams.topics import COMPACTED, Topic, prepare

log = logging.getLogger(__name__)


class Changelog(Outbox):
    def __init__(self, cluster: Cluster, topic: Topic, ledger: Ledger) -> None:
        super().__init__(cluster)
        self.record_bytes = self.limit(topic)
        self._cluster, self._topic, self._ledger = cluster, topic.name, ledger
        self._wanted: list[Claim] = []
        self._found: Future[dict[tuple[Claim, str], Found]] = Future()
        self._stop = Flag()

    def write(self, writings: Iterable[Writing], held: Collection[Claim]) -> None:
        for writing in writings:
            if writing.home in held:
                self.post(self._topic, writing.parts, writing.lane)

    def restore(self, claims: Sequence[Claim]) -> dict[str, bytes] | None:
        """The states of the streams in these partitions. A thread reads them, so call again until it is not None."""
        if claims != self._wanted:
            self._stop.set()
            self._wanted, self._found, self._stop = list(claims), Future(), Flag()
            Thread(target=self._read, args=(self._wanted, self._found, self._stop), name="restore", daemon=True).start()
        if not self._found.done():
            return None
        found, self._wanted, self._found = self._found.result(), [], Future()
        states, erasures = self._ledger.restore(found)
        self.write(erasures, claims)
        return states

    def close(self) -> None:
        self._stop.set()
        super().close()

    def _read(self, claims: list[Claim], found: Future[dict[tuple[Claim, str], Found]], stop: Flag) -> None:
        lanes = {claim.partition.partition for claim in claims}
        while not (stop.is_set() or found.done()):
            try:
                with closing(follow(self._cluster, self._topic, stop, lanes)) as records:
                    found.set_result(self._ledger.gather(claims, takewhile(bool, records)))
            except UnreachableError as error:
                log.warning("%s; the input waits for it", error)
                stop.wait(2)
                # It may have been deleted.
                with suppress(InputError):
                    prepare(self._cluster, [self._topic], configs=COMPACTED)
            except Exception as error:
                found.set_exception(error)
