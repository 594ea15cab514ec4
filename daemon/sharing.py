"""Keeps a replica's store and the compacted modes topic alike. Whichever has a file gives it to the other."""

from contextlib import closing, suppress
from functools import partial

from msgode.daemon.live_store import LiveStore
from msgode.daemon.store import rank
from msgode.streams import parcels, topics
from msgode.streams.channel import Channel, Mark
from msgode.streams.cluster import Cluster
from msgode.streams.outbox import Outbox
from msgode.streams.parcels import Parcel
from msgode.streams.records import InputError
from msgode.streams.topics import Topic


def share(cluster: Cluster, store: LiveStore) -> "Sharing | None":
    return Sharing(cluster, topic, store) if (topic := _prepare(cluster)) else None


def _prepare(cluster: Cluster) -> Topic | None:
    return topics.prepare_compacted(cluster, cluster.topics.modes, 1, "replicas do not share their modes")


class Sharing:
    def __init__(self, cluster: Cluster, topic: Topic, store: LiveStore) -> None:
        self.outbox = Outbox(cluster)
        self.loaded = False
        """Whether the topic has been read to its end once."""
        self.order: dict[str, int] = {}
        """Each mode's place, by where the topic first has it."""
        self._channel = Channel(cluster, topic.name, partial(_prepare, cluster))
        self._topic, self._store, self._limit = topic.name, store, self.outbox.limit(topic)
        self._current = False
        self._parts: dict[str, int] = {}
        """The files in the topic, and about how many records each takes."""

    def receive(self) -> bool:
        """Give the store what has arrived. Returns whether there was anything."""
        arrived, files = False, {}
        for news in self._channel.receive():
            arrived = True
            if news is Mark.START:
                self._current, self._parts = False, {}
            elif news is Mark.CAUGHT_UP:
                self._current = self.loaded = True
            elif not isinstance(news, Parcel):
                self._store.refuse("a record of the modes topic", news)
            elif news.data is None:
                self._parts.pop(news.name, None)
            else:
                files[news.name] = news.data
                self.order.setdefault(news.name.partition(".")[0], len(self.order))
        for name in sorted(files, key=rank, reverse=True):
            refused = self._store.refused
            self._store.accept(name, files[name])
            if self._store.refused == refused:
                self._parts[name] = len(parcels.split(name, files[name], self._limit))
        return arrived

    def publish(self) -> None:
        """Send the files that the topic lacks, and erase there all but the version before each."""
        for name, read in self._store.files().items() if self._current else ():
            if name not in self._parts:
                self.outbox.post(self._topic, parts := parcels.split(name, read(), self._limit), 0)
                self._parts[name] = len(parts)
                family = [own for own in self._parts if own.startswith(f"{name.partition('.')[0]}.v")]
                for old in sorted((own for own in family if rank(own) < rank(name)), key=rank)[:-1]:
                    self.outbox.post(self._topic, parcels.erase(old, self._parts.pop(old)), 0)

    def close(self) -> None:
        self._channel.close()
        with closing(self.outbox), suppress(InputError):
            self.outbox.flush(2)
