"""`msgode simulate`: simulated systems or a recording, to a file at once or to Kafka at a pace."""

from argparse import Namespace
from contextlib import closing

from msgspec.structs import replace
from tqdm import tqdm

from msgode.daemon.endpoints import as_recorded, evenly
from msgode.daemon.journal import report
from msgode.daemon.settings import Settings
from msgode.daemon.stopping import stop_flag
from msgode.streams import files, simulator
from msgode.streams.paths import JSON_LINES, spare
from msgode.streams.records import InputError, Observation, Rejection
from msgode.streams.transport import DRAIN_SECONDS, MAX_BACKLOG_BYTES, FileSink, LocalSource, Sink


def simulate(arguments: Namespace, settings: Settings) -> None:
    simulation, total = settings.simulator, None
    if arguments.recording:
        if not arguments.speed >= 0:
            raise InputError("--speed must not be negative")
        records, pace = files.read(arguments.recording, settings.input), as_recorded(arguments.speed)
        spare(arguments.recording, *filter(None, [arguments.out]))
    else:
        simulation = replace(simulation, repeat=simulation.repeat and not (arguments.out or arguments.once))
        records, pace = simulator.simulate(simulation), evenly(simulation.rate * simulation.streams)
        if not simulation.repeat:
            total = len(simulation.systems) * simulation.runs * simulation.frames * simulation.streams
    source = LocalSource(records, None if arguments.out else pace)
    sink = _open(arguments, settings)

    stop = stop_flag()
    rejected: list[Rejection] = []
    with tqdm(total=total, unit=" observations", disable=None, leave=False) as bar, closing(sink):
        while not (source.finished or stop.is_set()):
            batch = source.poll(0.02, paused=sink.backlog > MAX_BACKLOG_BYTES)
            sink.send(record for record in batch if isinstance(record, Observation))
            rejected += [record for record in batch if isinstance(record, Rejection)]
            bar.update(len(batch))
            if not arguments.out:
                sink.acknowledged()
        sink.flush(DRAIN_SECONDS)
        missing = sink.sent - sink.acknowledged() + sink.dropped
    if missing:
        raise InputError(f"Kafka did not acknowledge {missing} of {sink.sent} observations")
    report(rejected, len(rejected), usable=bool(sink.sent) or stop.is_set())
    print(f"{sink.sent} observations sent.")


def _open(arguments: Namespace, settings: Settings) -> Sink:
    if arguments.out:
        if arguments.out.suffix.lower() not in JSON_LINES:
            raise InputError(f"--out {arguments.out} must end in .jsonl")
        return FileSink({Observation: arguments.out}, append=False)
    from msgode.streams.producer import KafkaSink

    return KafkaSink(settings.kafka, {Observation: arguments.topic or settings.kafka.topics.inputs[0]})
