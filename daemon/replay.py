"""A recording through the daemon's own engine, repeatably: the stream waits while a mode trains."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from msgode.daemon.compute import one_thread, pick_device, recipe_of, with_retry
from msgode.daemon.engine import Engine, Result
from msgode.daemon.jobs import work
from msgode.daemon.settings import Settings
from msgode.daemon.summary import Summary, Tally
from msgode.model.pool import Pool
from msgode.model.training import Progress
from msgode.streams.records import Observation, Record

_MOST_RECORDS = 100_000


def replay(
    records: Iterable[Record],
    settings: Settings,
    pool: Pool,
    emit: Callable[[Result], None],
    progress: Progress | None = None,
) -> Summary:
    """Hand everything that the engine makes to `emit`."""
    engine, tally = Engine(settings, pool), Tally()
    device = pick_device(settings.training.device) if settings.training.enabled else "cpu"

    def handle(result: Result) -> None:
        tally.add(result)
        emit(result)
        for job in result.jobs:
            working = partial(work, job, engine.pool, engine.shortlist, recipe_of(settings), progress=progress)
            handle(engine.settle(job, with_retry(working, device)))

    with one_thread():
        # About one forecast per stream at a time: enough to batch, and too little to make a new mode late.
        for chunk in _chunks(records, lambda: settings.window.stride * max(len(engine.streams), 1)):
            tally.records += len(chunk)
            handle(engine.step(chunk))
        handle(engine.finish())
    return tally.summary(engine.pool)


def _chunks(records: Iterable[Record], moments: Callable[[], int]) -> Iterator[list[Record]]:
    """Records in a row that share a stream and a time count as one, so that a recording's form changes nothing."""
    chunk: list[Record] = []
    stream, t, left = None, None, moments()
    for record in records:
        fresh = isinstance(record, Observation) and (record.t != t or record.stream != stream)
        if (fresh and not left) or len(chunk) == _MOST_RECORDS:
            yield chunk
            chunk, left = [], moments()
        chunk.append(record)
        if fresh and isinstance(record, Observation):
            stream, t, left = record.stream, record.t, left - 1
    if chunk:
        yield chunk
