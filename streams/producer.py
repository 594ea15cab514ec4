"""Kafka topics as a sink."""

from collections.abc import Iterable, Mapping

from msgode.streams import topics, wire
from msgode.streams.cluster import Cluster
from msgode.streams.outbox import Outbox
from msgode.streams.records import Observation, Output, Rejection


class KafkaSink(Outbox):
    def __init__(self, cluster: Cluster, names: Mapping[type, str]) -> None:
        found = topics.prepare(cluster, names.values())
        super().__init__(cluster)
        self._names = names
        self._limits = {kind: self.limit(found[name]) for kind, name in names.items()}

    def send(self, outputs: Iterable[Output | Observation]) -> None:
        # All are encoded first, so that the client's thread finds full batches and makes few requests.
        encoded = [(output, list(wire.encode_within(output, self._limits[type(output)]))) for output in outputs]
        for output, values in encoded:
            key = None if isinstance(output, Rejection) else output.stream.encode()
            self.post(self._names[type(output)], [(key, value) for value in values])
