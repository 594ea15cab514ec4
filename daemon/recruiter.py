"""Decides when there is enough data, over all streams, to train a challenger or to refine a mode.

Episodes that no mode explains are pooled if they move alike, so many streams in one regime give one job, and a regime
that is too short to learn in one visit is learned over several.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import count

from msgode.daemon.archive import Archive
from msgode.daemon.episode import Episode
from msgode.daemon.jobs import Job
from msgode.model.dataset import split
from msgode.model.pool import Pool
from msgode.model.verdict import Verdict
from msgode.model.window import Window

MAX_JOBS = 16
# The shelf holds at most so many episodes, with frames for so many jobs.
SHELF = 64
SHELF_JOBS = 16
MAX_DOUBLINGS = 8
# A job takes at most this many times the least frames.
JOB_SIZE = 8
# A mode is refined when it has seen this many times as many new frames as it has learned from. Past so many
# versions, each one doubles that wait.
GROWTH, MATURE = 2, 4
_SEEDS = 8


class Recruiter:
    def __init__(self, min_frames: int) -> None:
        self._min_frames = min_frames
        self._shelf: list[Episode] = []
        """Closed episodes that no mode explained."""
        self._archive = Archive(JOB_SIZE * min_frames)
        self._pending: dict[int, list[Episode]] = {}
        self._setbacks: deque[Episode] = deque(maxlen=SHELF)
        """One entry per challenger that gave no new mode. Each doubles the data that its like must wait for."""
        self._numbers = count()

    @property
    def pending(self) -> int:
        return len(self._pending)

    def shelve(self, episode: Episode) -> None:
        """Keep a closed episode's frames, for as long as there is room."""
        if episode.mode and episode.explained:
            self._archive.add(episode.mode.id, episode.fresh, episode.take())
        else:
            self._shelf.append(episode)
            self._keep_shelved(lambda shelved: shelved.held > 0)

    def recruit(self, running: Sequence[Episode], pool: Pool) -> tuple[Job, list[Episode]] | None:
        """A job, and the episodes that it is for, the longest first. Refinements wait until nothing else does."""
        if self.pending >= MAX_JOBS:
            return None
        found = self._challenge(running) or (None if self.pending else self._refinement(running, pool))
        if found:
            self._pending[found[0].number] = found[1]
        return found

    def errand(self) -> Job:
        """A job with no data, which only brings the shortlist up to date."""
        job = Job(next(self._numbers), [])
        self._pending[job.number] = []
        return job

    def settle(self, job: Job, verdict: Verdict | None) -> list[Episode]:
        """Forget a job that has ended, and return its episodes."""
        members = self._pending.pop(job.number)
        if not verdict or not members:
            return members
        if job.mode:
            self._archive.retire(job.mode, job.runs)
        elif verdict.known:
            self._archive.add(verdict.known, sum(map(len, job.runs)), job.runs)
        elif verdict.learned:
            # The held-out frames hold the mode's probes, which no later version may be trained on.
            self._archive.retire(verdict.learned.id, split(job.runs)[0])
        if not job.mode and verdict.failed:
            self._setbacks.append(members[0])
        if not job.mode and (verdict.learned or verdict.known):
            self._keep_shelved(lambda episode: not members[0].alike(episode))
        return members

    def _challenge(self, running: Sequence[Episode]) -> tuple[Job, list[Episode]] | None:
        waiting = [episode for episode in (*self._shelf, *running) if episode.sure and not episode.explained]
        for _ in range(_SEEDS):
            if not self._enough(waiting):
                break
            seed = max(waiting, key=lambda episode: episode.fresh)
            group = [seed, *(episode for episode in waiting if episode is not seed and seed.alike(episode))]
            grouped = set(group)
            waiting = [episode for episode in waiting if episode not in grouped]
            if self._ripe(seed, group) and self._enough(group := _steady(group)):
                # The open ones go last, so that the challenger is judged on the latest frames.
                runs = self._take(sorted(group, key=lambda episode: episode.open))
                self._keep_shelved(lambda episode: episode.held > 0)
                return Job(next(self._numbers), runs), group
        return None

    def _refinement(self, running: Sequence[Episode], pool: Pool) -> tuple[Job, list[Episode]] | None:
        served = defaultdict(list)
        for episode in running:
            if episode.mode and episode.explained:
                served[episode.mode.id].append(episode)
        for mode in filter(lambda mode: mode.id in served, pool):
            group = sorted(served[mode.id], key=lambda episode: -episode.fresh)
            seen, held = self._archive.fresh(mode.id)
            wait = GROWTH * max(mode.frames, self._min_frames) << min(max(mode.version - MATURE, 0), MAX_DOUBLINGS)
            if seen + sum(episode.fresh for episode in group) < wait or not (group := _steady(group)):
                continue
            if held + sum(episode.sure for episode in group) >= self._min_frames:
                self._archive.add(mode.id, 0, self._take(group))
                earlier, fresh = self._archive.take(mode.id)
                return Job(next(self._numbers), fresh, mode.id, earlier), group
        return None

    def _take(self, episodes: Sequence[Episode]) -> list[Window]:
        runs: list[Window] = []
        frames = 0
        for episode in episodes:
            if frames < JOB_SIZE * self._min_frames:
                frames += episode.sure
                runs += episode.take()
        return runs

    def _keep_shelved(self, wanted: Callable[[Episode], bool]) -> None:
        kept: list[Episode] = []
        room = SHELF_JOBS * self._min_frames
        for episode in reversed(self._shelf):
            if wanted(episode) and room > 0 and len(kept) < SHELF:
                kept.append(episode)
                room -= episode.held
            else:
                episode.take()
        self._shelf = kept[::-1]

    def _enough(self, episodes: list[Episode]) -> bool:
        held, sure = sum(episode.held for episode in episodes), sum(episode.sure for episode in episodes)
        return held >= self._min_frames and sure >= 0.75 * self._min_frames

    def _ripe(self, seed: Episode, group: list[Episode]) -> bool:
        if not self._enough(group):
            return False
        if any(seed.alike(members[0]) for members in self._pending.values() if members and not members[0].explained):
            return False
        doublings = min(sum(map(seed.alike, self._setbacks)), MAX_DOUBLINGS)
        return sum(episode.fresh for episode in group) >= self._min_frames << doublings


def _steady(episodes: list[Episode]) -> list[Episode]:
    return [episode for episode in episodes if not episode.wavers()]
