"""Creates the topics that are missing, where the broker allows it, and finds what a topic can take."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from threading import Event as Flag
from typing import Any

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource

from msgode.streams import parcels
from msgode.streams.clients import connect
from msgode.streams.cluster import Cluster
from msgode.streams.records import UnreachableError
from msgode.streams.tail import PATIENCE_SECONDS, follow

log = logging.getLogger(__name__)

# Kafka's default limit is 1 MiB, overhead included.
RECORD_BYTES, OVERHEAD = 990_000, 2048
# A segment is compacted only once it is full or old, and a new owner of a partition reads all that is left.
COMPACTED = {"cleanup.policy": "compact", "segment.bytes": str(32 << 20), "segment.ms": "3600000"}


class Topic:
    def __init__(self, name: str, partitions: int, configs: Mapping[str, str]) -> None:
        self.name, self.partitions = name, partitions
        """There are no partitions if it is missing, or hidden from us."""
        self.compacted = configs.get("cleanup.policy", "compact") == "compact"
        self.record_bytes = max(min(RECORD_BYTES, int(configs.get("max.message.bytes", 1 << 20)) - OVERHEAD), 256)


def prepare(cluster: Cluster, names: Iterable[str], **wishes: Any) -> dict[str, Topic]:
    """`wishes` are for those that must be created, in kafka-python's words. Raises UnreachableError."""
    with _admin(cluster) as admin:
        names = sorted(set(names))
        if missing := sorted(set(names) - set(admin.list_topics())):
            for answer in admin.create_topics(dict.fromkeys(missing, wishes), raise_errors=False)["topics"]:
                error = errors.for_code(answer["error_code"])
                if error in (errors.NoError, errors.TopicAlreadyExistsError):
                    missing.remove(answer["name"])
                    admin.wait_for_topics([answer["name"]], 5000)
                elif issubclass(error, errors.RetriableError):
                    raise error()
                else:
                    log.warning("could not create topic %s: %s", answer["name"], error.__name__)
        return {name: Topic(name, 0, {}) if name in missing else _described(admin, name) for name in names}


def prepare_compacted(cluster: Cluster, name: str, partitions: int, purpose: str) -> Topic | None:
    """None if there is no such topic to be had. The log then says that the daemon must do without its `purpose`."""
    topic = prepare(cluster, [name], num_partitions=partitions, configs=COMPACTED)[name]
    if not topic.partitions:
        log.error("create topic %s with cleanup.policy=compact and restart; until then %s", name, purpose)
        return None
    if not topic.compacted and not _compact(cluster, name):
        log.error("set cleanup.policy=compact on topic %s; once retention has emptied it, %s", name, purpose)
    return topic


def _compact(cluster: Cluster, name: str) -> bool:
    """Mend a topic that the broker made by itself. One that holds someone else's records is left as it is."""
    with closing(follow(cluster, name, Flag(), patience=PATIENCE_SECONDS / 6)) as records:
        first = next(records, None)
    if first and not parcels.is_part(first.key, first.value):
        return False
    with _admin(cluster) as admin, suppress(errors.AuthorizationError, ValueError):
        if admin.alter_configs([ConfigResource("topic", name, COMPACTED)])["topic"][name] == "OK":
            log.info("topic %s was not compacted, and now is", name)
            return True
    return False


def _described(admin: Any, name: str) -> Topic:
    partitions = len(admin.describe_topics([name])[0]["partitions"])
    # Without leave to read them, the answer holds no settings.
    configs = admin.describe_configs([ConfigResource("topic", name)], config_filter="all")["topic"][name]
    return Topic(name, partitions, {key: entry["value"] for key, entry in configs.items()})


@contextmanager
def _admin(cluster: Cluster) -> Iterator[Any]:
    with closing(connect(cluster, KafkaAdminClient, request_timeout_ms=8000)) as admin:
        try:
            yield admin
        except errors.KafkaError as error:
            raise UnreachableError(f"Kafka did not answer about its topics: {error}") from error
