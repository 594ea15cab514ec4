"""Opens the source and the sink that the settings name."""

from collections.abc import Callable
from pathlib import Path

from msgode.daemon.settings import Settings
from msgode.streams import files, simulator
from msgode.streams.paths import spare
from msgode.streams.records import Event, Forecast, Observation, Record, Rejection
from msgode.streams.transport import FileSink, LocalSource, Sink, Source, output_paths


def open_source(settings: Settings) -> Source:
    if settings.source.type == "kafka":
        from msgode.streams.consumer import KafkaSource

        return KafkaSource(settings.kafka, settings.input)
    if settings.source.type == "file":
        return LocalSource(files.read(Path(settings.source.path or ""), settings.input))
    simulation = settings.simulator
    return LocalSource(simulator.simulate(simulation), evenly(simulation.rate * simulation.streams))


def open_sink(settings: Settings) -> Sink:
    if settings.sink.type == "kafka":
        from msgode.streams.producer import KafkaSink

        topics = settings.kafka.topics
        return KafkaSink(settings.kafka, {Forecast: topics.forecasts, Event: topics.events, Rejection: topics.rejected})
    paths = output_paths(Path(settings.sink.path or "")) if settings.sink.type == "file" else {}
    if settings.source.type == "file":
        spare(Path(settings.source.path or ""), *paths.values())
    return FileSink(paths, append=True)


def evenly(rate: float) -> Callable[[Record], float] | None:
    """A pace of `rate` records a second. None, which is no pace at all, for 0."""
    sent = -1

    def due(_: Record) -> float:
        nonlocal sent
        sent += 1
        return sent / rate

    return due if rate else None


def as_recorded(speed: float) -> Callable[[Record], float] | None:
    """The pace of the records' own times, `speed` times as fast. A new run follows the last without a pause."""
    elapsed = 0.0
    newest: dict[str, tuple[str | None, float, float]] = {}

    def due(record: Record) -> float:
        nonlocal elapsed
        if isinstance(record, Observation):
            run, t, at = newest.get(record.stream, (record.run, record.t, elapsed))
            at += max(record.t - t, 0) / speed if run == record.run else 0
            newest[record.stream] = record.run, record.t, at
            elapsed = max(elapsed, at)
        return elapsed

    return due if speed else None
