"""`msgode check`: what the daemon would make of a sample of its source. It needs no torch, and changes nothing."""

import os
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path

from msgode.daemon.diagnosis import Finding, names, of_sample, of_stream
from msgode.daemon.journal import describe
from msgode.daemon.settings import Settings
from msgode.streams import files, simulator
from msgode.streams.decoding import decoder
from msgode.streams.records import InputError, Origin, Record
from msgode.streams.survey import Seen, Survey

SHOWN_STREAMS = 8


def check(arguments: Namespace, settings: Settings) -> int:
    """Returns 1 if there is a problem."""
    if not (arguments.records > 0 and arguments.seconds > 0):
        raise InputError("--records and --seconds must be positive")
    findings = list(_of_surroundings(settings))
    path = arguments.file or (Path(settings.source.path or "") if settings.source.type == "file" else None)
    records: Iterable[Record]
    if path:
        print(f"Source: {path}")
        records = islice(files.read(path, settings.input), arguments.records)
    elif settings.source.type == "kafka":
        records = _from_kafka(arguments, settings, findings)
    else:
        print("Source: the simulator")
        records = islice(simulator.simulate(settings.simulator), min(arguments.records, 5_000))
    survey = Survey(records, settings.window.cadence)

    print(f"Sampled {survey.records} records: {len(survey.streams)} streams, {survey.rejections} rejected.")
    for name, seen in islice(survey.streams.items(), SHOWN_STREAMS):
        print(f"\nStream {name!r}", *_account(seen), sep="\n  ")
    if len(survey.streams) > SHOWN_STREAMS:
        print(f"\nAnd {len(survey.streams) - SHOWN_STREAMS} more streams.")
    for first, count in survey.rejected.values():
        start = f"\n  it begins {first.origin.value[:120]!r}" * bool(first.origin.value)
        print(f"\nRejected {count}, the first at {names([describe(first)])}{start}")

    findings += of_sample(survey, settings)
    findings += _of_streams(survey, settings, whole=bool(path) and survey.records < arguments.records)
    if not survey.records:
        findings.append(Finding("empty", "the source gave no records"))
    print()
    for finding in sorted(dict.fromkeys(findings), key=lambda finding: not finding.problem):
        print(f"{'Problem' if finding.problem else 'Note'}: {finding.text}.")
    if not (failed := any(finding.problem for finding in findings)):
        print("No problem found.")
    return int(failed)


def _of_surroundings(settings: Settings) -> Iterator[Finding]:
    state = Path(settings.state_dir).resolve() / "modes"
    nearest = next(folder for folder in (state, *state.parents) if folder.exists())
    if settings.training.enabled and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        yield Finding("state", f"modes cannot be stored in state_dir, since {nearest} is not a writable folder")
    if settings.training.enabled and settings.training.device.startswith("cuda"):
        from msgode.daemon.compute import pick_device

        pick_device(settings.training.device)
    if settings.sink.type == "kafka" and settings.source.type != "kafka":
        from kafka import KafkaAdminClient

        from msgode.streams.clients import connect

        connect(settings.kafka, KafkaAdminClient).close()
    if settings.sink.type == "none" and settings.source.type != "simulator":
        yield Finding("sink", "sink.type is none, so the daemon's forecasts would go nowhere", problem=False)


def _from_kafka(arguments: Namespace, settings: Settings, findings: list[Finding]) -> Iterator[Record]:
    from msgode.streams.sampling import sample

    decoders = {topic: decoder(settings.input.of(topic)) for topic in settings.kafka.topics.inputs}
    found = sample(settings.kafka, arguments.records, arguments.seconds)
    for topic, count in found.partitions.items():
        print(f"Source: topic {topic}, {count} partitions, format {settings.input.of(topic).format}")
        if not count:
            findings.append(Finding("topic", f"the topic {topic} does not exist"))
    # Several topics may feed one stream, and the daemon would have read them side by side.
    origins = found.records
    if settings.kafka.topics.inputs[1:]:
        origins.sort(key=lambda own: (isinstance(own, Origin) and own.timestamp) or 0)
    return chain.from_iterable(decoders[own.topic](own) if isinstance(own, Origin) else [own] for own in origins)


def _of_streams(survey: Survey, settings: Settings, *, whole: bool) -> Iterator[Finding]:
    found: dict[tuple[str, bool], list[tuple[str, Finding]]] = defaultdict(list)
    for name, seen in survey.streams.items():
        for finding in of_stream(seen, settings, whole=whole):
            found[finding.kind, finding.problem].append((name, finding))
    for (name, first), *others in found.values():
        more = f" (and {len(others)} more)" * bool(others)
        yield Finding(first.kind, f"stream {name!r}{more}: {first.text}", first.problem)


def _account(seen: Seen) -> Iterator[str]:
    frames = seen.frames
    widths = seen.nodes | (dict(zip(frames.nodes, frames.widths, strict=True)) if frames else {})
    named = (frames and frames.features) or {}
    nodes = [
        f"{node} ({names(named[node]) if node in named else width})" if width > 1 or node in named else node
        for node, width in sorted(widths.items())
    ]
    yield f"{len(nodes)} nodes: {names(nodes, 12)}"
    first = seen.times[0][0]
    start = f"{datetime.fromtimestamp(first, UTC):%Y-%m-%d %H:%M:%S} UTC" if 1e8 < first < 1e11 else f"t = {first:g}"
    yield f"{seen.observations} observations, from {start}"
    if frames:
        yield f"a frame every {frames.step:.4g} s ({1 / frames.step:.4g} Hz)"
        yield f"{sum(seen.stretches)} frames in {len(seen.stretches)} stretches, for {seen.forecasts} forecasts"
    if seen.irregular:
        yield "irregular: " + ", ".join(f"{kind.value} {count}" for kind, count in seen.irregular.most_common())
