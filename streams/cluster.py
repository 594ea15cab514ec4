"""The `kafka` settings."""

import difflib
import re
from typing import Annotated, Any

from msgspec import Meta, Struct, field

_Topic = Annotated[str, Meta(pattern=r"^[a-zA-Z0-9._-]{1,249}\Z")]
# The delivery promise rests on these, or they have a setting of their own.
_RESERVED = {"bootstrap_servers", "group_id", "enable_auto_commit", "acks", "transactional_id", "kafka_client"}
_RESERVED |= {f"{part}_{way}" for part in ("key", "value") for way in ("serializer", "deserializer")}


class Topics(Struct, frozen=True, forbid_unknown_fields=True):
    observations: _Topic | Annotated[tuple[_Topic, ...], Meta(min_length=1)] = ("msgode.observations",)
    forecasts: _Topic = "msgode.forecasts"
    events: _Topic = "msgode.events"
    rejected: _Topic = "msgode.rejected"
    modes: _Topic = "msgode.modes"
    state: _Topic | None = None
    jobs: _Topic | None = None
    verdicts: _Topic | None = None

    def __post_init__(self) -> None:
        if shared := set(self.inputs) & set(self.outputs):
            raise ValueError(f"{shared.pop()} is both read and written, so the daemon would feed on its own output")

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.observations,) if isinstance(self.observations, str) else self.observations

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.forecasts, self.events, self.rejected


class Cluster(Struct, frozen=True, forbid_unknown_fields=True):
    bootstrap_servers: str | tuple[str, ...] = "localhost:9092"
    group_id: Annotated[str, Meta(min_length=1)] = "msgode"
    topics: Topics = Topics()
    client: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        own = [self.topics.modes, self.state_topic, self.jobs_topic, self.verdicts_topic]
        if twice := [name for name in own if [*own, *self.topics.inputs, *self.topics.outputs].count(name) > 1]:
            raise ValueError(f"topic {twice[0]} has two uses; modes, state, jobs and verdicts each need their own")
        if not self.client:
            return
        from kafka import KafkaConsumer, KafkaProducer

        known = (KafkaConsumer.DEFAULT_CONFIG.keys() | KafkaProducer.DEFAULT_CONFIG.keys()) - _RESERVED
        for name in self.client.keys() - known:
            if name in _RESERVED:
                raise ValueError(f"client.{name} cannot be changed")
            nearest = difflib.get_close_matches(name, known, 1, 0)[0]
            raise ValueError(f"client.{name} is not a kafka-python option; did you mean {nearest}?")

    def __repr__(self) -> str:
        return f"Cluster({self.bootstrap_servers!r})"  # `client` holds secrets.

    @property
    def state_topic(self) -> str:
        return self.topics.state or self._own("state")

    @property
    def jobs_topic(self) -> str:
        return self.topics.jobs or self._own("jobs")

    @property
    def verdicts_topic(self) -> str:
        return self.topics.verdicts or self._own("verdicts")

    def _own(self, kind: str) -> str:
        return f"{re.sub(r'[^a-zA-Z0-9._-]', '-', self.group_id)[:200]}.{kind}"
