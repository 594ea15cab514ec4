"""Decides when there is enough unexplained data, over all streams, to train a challenger.

Episodes that move alike are pooled, so many streams in one regime give one job, and a regime that is too short to
learn in one visit is learned over several.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count

from msgode.daemon.episode import Episode
from msgode.model.challenge import Verdict
from msgode.model.window import Window

MAX_JOBS = 16
# The shelf holds at most so many episodes, with frames for so many jobs.
SHELF = 64
SHELF_JOBS = 16
MAX_DOUBLINGS = 8
_SEEDS = 8


@dataclass(frozen=True, slots=True)
class Job:
    number: int
    runs: list[Window]


class Recruiter:
    def __init__(self, min_frames: int) -> None:
        self._min_frames = min_frames
        self._shelf: list[Episode] = []
        """Closed episodes that no mode explained."""
        self._pending: dict[int, list[Episode]] = {}
        self._setbacks: deque[Episode] = deque(maxlen=SHELF)
        """One entry per challenger that gave no new mode. Each doubles the data that its like must wait for."""
        self._numbers = count()

    @property
    def pending(self) -> int:
        return len(self._pending)

    def shelve(self, episode: Episode) -> None:
        """Keep a closed episode's frames if no mode explained them, for as long as there is room."""
        self._shelf.append(episode)
        self._keep_shelved(lambda shelved: shelved.held > 0 and not shelved.explained)

    def forget(self, stream: str) -> None:
        self._keep_shelved(lambda episode: episode.stream != stream)

    def recruit(self, running: Iterable[Episode]) -> tuple[Job, list[Episode]] | None:
        """A job and the episodes that it came from, the longest first."""
        waiting = [episode for episode in (*self._shelf, *running) if episode.sure and not episode.explained]
        if self.pending >= MAX_JOBS or not self._enough(waiting):
            return None
        for _ in range(_SEEDS):
            if not waiting:
                break
            seed = max(waiting, key=lambda episode: episode.fresh)
            group = [episode for episode in waiting if seed.alike(episode)]
            grouped = set(group)
            waiting = [episode for episode in waiting if episode not in grouped]
            if self._ripe(seed, group):
                runs: list[Window] = []
                for episode in group:
                    if sum(map(len, runs)) < 8 * self._min_frames:
                        runs += episode.take()
                self._keep_shelved(lambda episode: episode.held > 0)
                job = Job(next(self._numbers), runs)
                self._pending[job.number] = members = [seed, *(episode for episode in group if episode is not seed)]
                return job, members
        return None

    def settle(self, job: int, verdict: Verdict) -> list[Episode]:
        """Forget a job that has ended, and return its episodes."""
        members = self._pending.pop(job)
        if verdict.learned:
            self._keep_shelved(lambda episode: not members[0].alike(episode))
        if verdict.failed:
            self._setbacks.append(members[0])
        return members

    def _keep_shelved(self, wanted: Callable[[Episode], bool]) -> None:
        kept: list[Episode] = []
        room = SHELF_JOBS * self._min_frames
        for episode in reversed(self._shelf):
            if wanted(episode) and room > 0 and len(kept) < SHELF:
                kept.append(episode)
                room -= episode.held
            else:
                episode.close(episode.held)
        self._shelf = kept[::-1]

    def _enough(self, episodes: list[Episode]) -> bool:
        held, sure = sum(episode.held for episode in episodes), sum(episode.sure for episode in episodes)
        return held >= self._min_frames and sure >= 0.75 * self._min_frames

    def _ripe(self, seed: Episode, group: list[Episode]) -> bool:
        if not self._enough(group):
            return False
        if any(seed.alike(members[0]) for members in self._pending.values()):
            return False
        doublings = min(sum(map(seed.alike, self._setbacks)), MAX_DOUBLINGS)
        return sum(episode.fresh for episode in group) >= self._min_frames << doublings
