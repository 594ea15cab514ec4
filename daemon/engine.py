"""Records in, forecasts and events out. It has no socket, clock or thread, so the daemon and a replay share it.

Streams advance in rounds. Each round takes every stream to its next tick and forecasts them all in one batch, so a
stream never sees past its own tick. The pool changes only between calls, so a mode never serves a forecast that is
older than its training data.
"""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from msgode.daemon.decision import Change
from msgode.daemon.episode import UNSURE_FRAMES
from msgode.daemon.recruiter import Job, Recruiter
from msgode.daemon.settings import Settings
from msgode.daemon.stream import Stream
from msgode.model.challenge import Verdict
from msgode.model.forecaster import Score
from msgode.model.mode import Mode
from msgode.model.pool import Pool
from msgode.streams.framing import Tick
from msgode.streams.records import MAX_STREAMS, EventKind, Output, Reason, Record, Rejection

FRAME_WAIT = 0.5
IDLE_SECONDS = 600.0
# Frames kept for training, over all streams.
TRAINING_MEMORY = 200_000


@dataclass(slots=True)
class Result:
    outputs: list[Output] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    """Each must be answered with `Engine.settle`, in this order."""
    ticks: list[tuple[str, Tick, Score | None]] = field(default_factory=list)
    learned: Mode | None = None


class Engine:
    def __init__(self, settings: Settings, pool: Pool) -> None:
        self.pool = pool
        self.streams: OrderedDict[str, Stream] = OrderedDict()
        """The longest silent first."""
        self._settings = settings
        self._recruiter = Recruiter(settings.training.min_frames)
        self._waiting: dict[str, Stream] = {}
        self._leads: dict[int, Stream] = {}
        self._unexamined, self._examined_at = 0, 0.0

    def step(self, records: Iterable[Record], now: float = 0.0) -> Result:
        """Work through `records`. `now`, in seconds on any clock, only ends waits."""
        result = Result()
        active: dict[str, Stream] = {}
        for record in records:
            if isinstance(record, Rejection):
                result.outputs.append(record)
            elif stream := active.get(record.stream) or self._stream(record.stream, now):
                active[record.stream] = stream
                stream.framer.queue.append(record)
            else:
                detail = f"at most {MAX_STREAMS} streams may be active at once"
                result.outputs.append(Rejection(Reason.TOO_MANY_STREAMS, detail, record.origin))

        moving = list(active.values())
        while moving:
            moving = self._round([(stream, stream.framer.advance()) for stream in moving], result)
        self._waiting = {name: stream for name, stream in (self._waiting | active).items() if stream.framer.waiting}
        overdue = [stream for stream in self._waiting.values() if now - stream.heard >= FRAME_WAIT]
        self._round([(stream, stream.framer.close()) for stream in overdue], result)
        # Looking costs time per stream, so it waits for some frames per stream, or for a lull.
        lull = not active and now - self._examined_at > 1 + len(self.streams) / 100
        if self._unexamined >= 50 * len(self.streams) or (self._unexamined and lull):
            self._examined_at = now
            self._recruit(result)
        return result

    def finish(self, *, learn: bool = True) -> Result:
        """No more records will come: close every open frame, and with `learn` look once more for a job."""
        result = Result()
        self._round([(stream, stream.framer.finish()) for stream in self.streams.values()], result)
        if learn:
            self._recruit(result)
        return result

    def settle(self, job: Job, verdict: Verdict) -> Result:
        """Act on a challenger's verdict. Streams that are still in the job's episodes take the mode that it names."""
        lead = self._leads.pop(job.number)
        members = self._recruiter.settle(job.number, verdict)
        kind, mode = EventKind.DISCARDED, verdict.learned or self.pool.get(verdict.known or "")
        if verdict.learned:
            old = self.pool.get(verdict.learned.id)
            kind, self.pool = EventKind.REFINED if old else EventKind.CREATED, self.pool.add(verdict.learned)
            for stream in self.streams.values():
                if old and stream.decision.mode is old:
                    stream.adopt(verdict.learned)
        change = Change(kind, mode.id if mode else None, _mode_id(lead), verdict.reason, verdict.errors)
        lead.announce(change, members[0].start)

        streams = [self.streams[episode.stream] for episode in members if episode.open]
        for stream in streams:
            if mode and mode.fits(stream.past):
                # Its own `created` event has told the lead stream already.
                if mode.id != _mode_id(stream) and not (kind is EventKind.CREATED and stream is lead):
                    stream.announce(replace(change, kind=EventKind.SWITCHED, previous=_mode_id(stream)))
                stream.adopt(mode, verdict.excess)
        result = Result(learned=verdict.learned)
        _collect([lead, *streams], result)
        return result

    def _stream(self, name: str, now: float) -> Stream | None:
        if name not in self.streams:
            if len(self.streams) >= MAX_STREAMS:
                if now - next(iter(self.streams.values())).heard < IDLE_SECONDS:
                    return None
                evicted, stream = self.streams.popitem(last=False)
                stream.end_episode(0)
                self._recruiter.forget(evicted)
            self.streams[name] = Stream(name, self._settings.window, self._recruiter.shelve)
        self.streams.move_to_end(name)
        self.streams[name].heard = now
        return self.streams[name]

    def _round(self, ticks: Sequence[tuple[Stream, Tick | None]], result: Result) -> list[Stream]:
        """Handle at most one tick per stream. Returns the streams that had one."""
        ticked, capacity = [], self._capacity()
        for stream, tick in ticks:
            if tick:
                result.ticks.append((stream.name, tick, stream.absorb(tick, capacity)))
                self._unexamined += tick.new
                ticked.append(stream)
        due = [stream for stream in ticked if stream.tick.due]

        tried = [stream for stream in due if self.pool and stream.decision.wants_trial()]
        for stream, trial in zip(tried, self.pool.trials([stream.trial_window() for stream in tried]), strict=True):
            stream.weigh(trial)
        _collect([stream for stream, _ in ticks], result)

        served = {stream: mode for stream in due if (mode := stream.decision.mode)}
        pasts = [stream.past for stream in served]
        networks = dict(
            zip(served, self.pool.forecast([*served.values()], pasts, self._settings.window.horizon), strict=True)
        )
        result.outputs += filter(None, (stream.forecast(networks.get(stream)) for stream in due))
        return ticked

    def _capacity(self) -> int:
        """Frames that one stream may keep for training."""
        training, window = self._settings.training, self._settings.window
        if not training.enabled:
            return 1
        share = max(TRAINING_MEMORY // max(len(self.streams), 1), window.context + window.horizon + UNSURE_FRAMES)
        return min(share, 4 * training.min_frames + UNSURE_FRAMES)

    def _recruit(self, result: Result) -> None:
        self._unexamined = 0
        if not self._settings.training.enabled:
            return
        while recruited := self._recruiter.recruit(s.episode for s in self.streams.values() if s.episode):
            job, members = recruited
            lead = self._leads[job.number] = self.streams[members[0].stream]
            frames = sum(map(len, job.runs))
            reason = f"no known mode explains {frames} frames"
            lead.announce(Change(EventKind.LEARNING, None, _mode_id(lead), reason, {}), members[0].start)
            _collect([lead], result)
            result.jobs.append(job)


def _mode_id(stream: Stream) -> str | None:
    return stream.decision.mode.id if stream.decision.mode else None


def _collect(streams: Iterable[Stream], result: Result) -> None:
    for stream in streams:
        result.outputs += [*stream.framer.rejected, *stream.events]
        stream.framer.rejected.clear()
        stream.events.clear()
