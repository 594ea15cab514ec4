"""The `kafka` settings, and what the consumer and the producer share: options and topics."""

import difflib
import logging
from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from msgode.streams.records import InputError, UnreachableError

log = logging.getLogger(__name__)

_Topic = Annotated[str, Meta(pattern=r"^[a-zA-Z0-9._-]{1,249}\Z")]
# The delivery promise rests on these, or they have a setting of their own.
_RESERVED = {"bootstrap_servers", "group_id", "enable_auto_commit", "acks", "transactional_id"}
_RESERVED |= {f"{part}_{way}" for part in ("key", "value") for way in ("serializer", "deserializer")}


class Topics(Struct, frozen=True, forbid_unknown_fields=True):
    observations: _Topic | Annotated[tuple[_Topic, ...], Meta(min_length=1)] = ("msgode.observations",)
    forecasts: _Topic = "msgode.forecasts"
    events: _Topic = "msgode.events"
    rejected: _Topic = "msgode.rejected"
    modes: _Topic = "msgode.modes"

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

    def connect(self, kind: Any, **defaults: Any) -> Any:
        """A kafka-python client of class `kind`, with those of the user's options that it knows."""
        from kafka import errors

        options = {"client_id": "msgode", "bootstrap_timeout_ms": 5000} | defaults
        for name, value in self.client.items():
            if name in kind.DEFAULT_CONFIG:
                # What comes from the environment is text, and a password in YAML may look like a number.
                if isinstance(value, str) and value.isdigit() and isinstance(kind.DEFAULT_CONFIG[name], int):
                    value = int(value)
                options[name] = str(value) if name.endswith(("_password", "_username")) else value
        servers = self.bootstrap_servers
        try:
            return kind(bootstrap_servers=servers if isinstance(servers, str) else list(servers), **options)
        except (errors.KafkaTimeoutError, errors.KafkaConnectionError) as error:
            raise UnreachableError(f"Kafka does not answer at {servers}") from error
        except (errors.KafkaError, ValueError, TypeError, OSError) as error:
            raise InputError(f"cannot use Kafka at {servers}: {error}") from error

    def create_topics(self, names: Iterable[str]) -> None:
        """Create those that are missing, with the broker's defaults, where it allows that."""
        from kafka import KafkaAdminClient, errors

        admin = self.connect(KafkaAdminClient, request_timeout_ms=10_000)
        try:
            for name in sorted(set(names) - set(admin.list_topics())):
                admin.create_topics({name: {}}, raise_errors=False)
        except errors.KafkaError as error:
            log.warning("could not create the missing topics: %s", error)
        finally:
            admin.close()
