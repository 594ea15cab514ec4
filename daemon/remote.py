"""Training for a replica that only serves: it sends each job to a topic, and hears the answer on another."""

import secrets
from dataclasses import dataclass
from functools import partial
from itertools import count

import msgspec

from msgode.daemon import orders
from msgode.daemon.compute import recipe_of
from msgode.daemon.jobs import Job, Outcome
from msgode.daemon.orders import RESEND_SECONDS, Answer, Order
from msgode.daemon.packing import pack
from msgode.daemon.settings import Settings
from msgode.model.pool import Pool
from msgode.streams import parcels
from msgode.streams.channel import Channel, Mark
from msgode.streams.outbox import Outbox
from msgode.streams.parcels import Parcel

# How long an answer waits for its mode.
ARRIVAL_SECONDS = 60.0


@dataclass(slots=True)
class _Pending:
    job: Job
    due: float
    """When to send it, or with an answer, to stop waiting."""
    answer: Answer | None = None


class RemoteTrainer:
    def __init__(self, settings: Settings) -> None:
        self._topic, answers = orders.prepare(settings.kafka)
        self._recipe, self._outbox = recipe_of(settings), Outbox(settings.kafka)
        self._channel = Channel(settings.kafka, answers.name, partial(orders.prepare, settings.kafka), from_end=True)
        self._pending: dict[str, _Pending] = {}
        self._lanes = count(secrets.randbelow(1000))
        self._listening = False

    @property
    def pending(self) -> int:
        return len(self._pending)

    def submit(self, job: Job, now: float) -> None:
        self._pending[secrets.token_hex(8)] = _Pending(job, now)

    def poll(self, pool: Pool, now: float) -> list[tuple[Job, Outcome]]:
        """The jobs that have ended. What they learned is in `pool` already."""
        for news in self._channel.receive():
            if isinstance(news, Mark):
                self._listening = news is Mark.CAUGHT_UP
            elif isinstance(news, Parcel) and (own := self._pending.get(news.name)) and not own.answer:
                try:
                    own.answer, own.due = msgspec.json.decode(news.data or b"", type=Answer), now + ARRIVAL_SECONDS
                except (ValueError, msgspec.DecodeError):
                    continue
        ended = []
        for name, own in list(self._pending.items()):
            if own.answer and (own.answer.arrived(pool) or now >= own.due):
                ended.append((self._pending.pop(name).job, own.answer.outcome(pool)))
            # One order at a time is held for the broker, so an outage costs no more memory than that.
            elif not own.answer and now >= own.due and self._listening and self._outbox.flush(0):
                self._send(name, own, now)
        self._outbox.acknowledged()
        return ended

    def close(self) -> None:
        self._channel.close()
        self._outbox.close()

    def _send(self, name: str, own: _Pending, now: float) -> None:
        data, own.due = pack(Order.of(own.job, self._recipe)), now + RESEND_SECONDS
        if len(data) > parcels.MAX_BYTES:
            reason = f"a job for a trainer may have at most {parcels.MAX_BYTES >> 20} MiB; lower training.min_frames"
            own.answer = Answer(reason, {}, None, None, failed=True, new=False)
            return
        parts = parcels.split(name, data, self._outbox.limit(self._topic))
        self._outbox.post(self._topic.name, parts, next(self._lanes))
