"""Passes streams between the engine and the other replicas, as partitions come and go."""

import logging
from functools import partial

from msgode.daemon.checkpoints import Checkpoints
from msgode.daemon.engine import Engine, Result
from msgode.daemon.metrics import Metrics
from msgode.streams.consumer import KafkaSource
from msgode.streams.transport import Sink, Source

log = logging.getLogger(__name__)

# Heartbeats stop meanwhile, so it must be well within the session.
HANDOVER_SECONDS = 3.0


class Relay:
    def __init__(self, source: Source, sink: Sink, engine: Engine, metrics: Metrics) -> None:
        assert isinstance(source, KafkaSource)
        self._source, self._engine, self._metrics = source, engine, metrics
        self.carries = source.changelog is not None
        """Whether streams' states outlive this process."""
        self.checkpoints = Checkpoints(source, sink, engine.residents.save)
        source.member.before_revoke = partial(self.checkpoints.complete, HANDOVER_SECONDS)

    def take_over(self, now: float) -> Result:
        """Call it after each poll, before the engine gets that poll's records."""
        handover = self._source.handover()
        if handover.lost or handover.found:
            log.info("gave up %d streams and took over %d", len(handover.lost), len(handover.found))
            self._engine.take_over(handover.lost, handover.found, now)
            self._metrics.restored.inc(len(handover.found))
        return Result(irregular=handover.irregular)

    def count(self) -> None:
        member = self._source.member
        self._metrics.partitions.set(len(member.claims))
        self._metrics.lag.set(member.lag)
        self._metrics.total(rebalances=member.rebalances, input_expired=member.expired)
