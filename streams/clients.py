"""kafka-python clients that say why they cannot connect, and leave nothing behind when they fail."""

import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from kafka import KafkaConsumer, errors
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from msgspec.structs import replace

from msgode.streams.cluster import Cluster
from msgode.streams.records import InputError, UnreachableError

WAIT_MS = 3000
_ASSIGNORS = {
    assignor.name: assignor
    for assignor in (
        RangePartitionAssignor,
        RoundRobinPartitionAssignor,
        StickyPartitionAssignor,
        CooperativeStickyAssignor,
    )
}
_DEFAULTS = {
    "client_id": "msgode",
    "bootstrap_timeout_ms": 5000,
    "reconnect_backoff_max_ms": 3000,
    # New partitions and recreated topics go unnoticed for this long.
    "metadata_max_age_ms": 10_000,
    "metrics_enabled": False,
}
_LOGIN_ERRORS = errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError
_TLS_REFUSALS = "CERTIFICATE", "UNKNOWN_CA"


class _Connections(KafkaConnectionManager):  # type: ignore[misc]
    """Remembers why a connection failed. The library only logs that, and retries a wrong password for ever."""

    failure: BaseException | None = None
    refusal: str | None = None
    _hang_ups = 0

    def get_connection(self, node_id: object, **options: Any) -> Any:
        if self.refusal and not self.bootstrapped:
            raise InputError(self.refusal)
        known, connection = self._conns.get(node_id), super().get_connection(node_id, **options)
        if connection is not known:
            connection.init_future.add_errback(self._note)
            connection._sasl_authenticate = partial(self._log_in, connection._sasl_authenticate)
        return connection

    async def _log_in(self, authenticate: Callable[..., Awaitable[None]], deadline: float) -> None:
        """A broker hangs up after a wrong password, and the client often drops its last words."""
        try:
            await authenticate(deadline)
            self._hang_ups = 0
        except errors.KafkaConnectionError:
            self._hang_ups += 1
            if self._hang_ups >= 3:
                self._note(errors.SaslAuthenticationFailedError("it hung up on three logins in a row"))
            raise

    async def _build_transport(self, node: object, **options: Any) -> Any:
        """The library leaves a socket that failed to the garbage collector, which an idle process never runs."""
        try:
            return await super()._build_transport(node, **options)
        except errors.KafkaError as error:
            for own in error, error.__context__:
                traceback.clear_frames(own.__traceback__ if own else None)
            raise

    def _note(self, error: BaseException) -> None:
        self.failure = error
        if isinstance(error, _LOGIN_ERRORS):
            self.refusal = f"Kafka refused the login; check kafka.client's sasl_ options: {error}"
        elif any(word in str(error) for word in _TLS_REFUSALS) or isinstance(error, FileNotFoundError | TypeError):
            self.refusal = f"TLS with Kafka failed; check kafka.client's ssl_ options: {error}"


def connect(cluster: Cluster, kind: Any, **defaults: Any) -> Any:
    """A client of class `kind`, with those of the user's options that it knows. Raises InputError."""
    made: list[Any] = []

    def network(**options: Any) -> Any:
        selector = NetworkSelector(**options)
        made.append(KafkaNetClient(selector, _Connections(selector, **options)))
        return made[0]

    options = {name: value for name, value in _DEFAULTS.items() if name in kind.DEFAULT_CONFIG} | defaults
    options |= {name: _typed(name, own, kind) for name, own in cluster.client.items() if name in kind.DEFAULT_CONFIG}
    servers = cluster.bootstrap_servers
    try:
        return kind(
            bootstrap_servers=servers if isinstance(servers, str) else list(servers), kafka_client=network, **options
        )
    except (errors.KafkaError, InputError, ValueError, TypeError, OSError) as error:
        failure, refusal = (made[0]._manager.failure, made[0]._manager.refusal) if made else (None, None)
        # A constructor that fails leaves its thread running.
        for client in made:
            client.close()
        if refusal or not isinstance(error, errors.KafkaTimeoutError | errors.KafkaConnectionError):
            raise InputError(f"cannot use Kafka at {servers}: {refusal or error}") from error
        cause = f" ({failure})" if failure else ""
        hint = "" if "ECONNREFUSED" in cause else "; if it is up, check kafka.client.security_protocol"
        raise UnreachableError(f"Kafka does not answer at {servers}{cause}{hint}") from error


def bystander(cluster: Cluster, **defaults: Any) -> Any:
    """A consumer in no group, which commits and creates nothing."""
    own = {"group_instance_id": None, "allow_auto_create_topics": False, "auto_offset_reset": "earliest"}
    return connect(replace(cluster, client=cluster.client | own), KafkaConsumer, enable_auto_commit=False, **defaults)


def check_login(client: Any) -> None:
    """Raise InputError if the broker has stopped accepting the client's credentials."""
    if refusal := client._client._manager.refusal:
        raise InputError(refusal)


def topic_id(consumer: Any, topic: str) -> str:
    """It changes when the topic is deleted and made again. It is empty while unknown."""
    return str(consumer._cluster.topic_id(topic) or "")


def bound(consumer: Any, partition: Any, *, end: bool) -> int:
    """Its first offset or its end. Asked for several at once, the client raises KeyError if one has no leader yet."""
    return int((consumer.end_offsets if end else consumer.beginning_offsets)([partition], WAIT_MS)[partition])


def leave(consumer: Any) -> None:
    with suppress(errors.KafkaError):
        consumer.close(autocommit=False, timeout_ms=2000)


def _typed(name: str, value: Any, kind: Any) -> Any:
    """What comes from the environment is text, and a password in YAML may look like a number."""
    if name == "partition_assignment_strategy":
        if str(value) not in _ASSIGNORS:
            raise InputError(f"bad setting kafka.client.{name}: it is one of {', '.join(_ASSIGNORS)}")
        return [_ASSIGNORS[value]]
    if isinstance(value, str) and isinstance(default := kind.DEFAULT_CONFIG[name], int):
        if isinstance(default, bool):
            return {"true": True, "false": False}.get(value.lower(), value)
        return int(value) if value.isdigit() else value
    return str(value) if name.endswith(("_password", "_username")) else value
