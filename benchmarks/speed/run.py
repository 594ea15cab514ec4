"""Speed and memory: python -m benchmarks.speed OUT [--quick] [--parts ...]

Prints a table per part, and writes it to OUT. Run nothing else meanwhile.
"""

import argparse
import gc
import importlib.util
from collections.abc import Sequence
from pathlib import Path

from benchmarks.speed import commands, decoding, gpu, kafka, network, scale, scrape, selection, training
from benchmarks.speed.bench import Bench
from msgode.daemon.compute import one_thread

PARTS = {
    "network": network.beside_peers,
    "sizes": network.by_size,
    "selection": selection.measure,
    "training": training.steps,
    "first-mode": training.first_mode,
    "start-up": commands.start_up,
    "interfaces": commands.interfaces,
    "messages": decoding.messages,
    "changing-fields": decoding.changing_fields,
    "files": decoding.recordings,
    "large-files": decoding.large_files,
    "kafka": kafka.throughput,
    "latency": kafka.latency,
    "streams": scale.by_streams,
    "scrape": scrape.measure,
    "context": scale.by_context,
    "gpu": gpu.measure,
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT", help="for the tables, and the modes, which later runs reuse")
    parser.add_argument("--quick", action="store_true", help="little work: its figures mean nothing")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--no-bolt", action="store_true", help="leave out the peer, and so the ratios to it")
    arguments = parser.parse_args(argv)
    if not arguments.no_bolt and not importlib.util.find_spec("chronos"):
        parser.error("Chronos-Bolt needs: pip install --editable '.[benchmarks]'")
    gc.set_threshold(100_000)
    with one_thread():
        bench = Bench(arguments.out, quick=arguments.quick, bolt=not arguments.no_bolt)
        for name in arguments.parts:
            print(f"\n## {name}\n")
            lines: list[str] = []
            for row in PARTS[name](bench):
                head = [] if lines else [f"| {' | '.join(row)} |", "|---" * len(row) + "|"]
                added = [*head, f"| {' | '.join(row.values())} |"]
                print(*added, sep="\n", flush=True)
                lines += added
            (bench.folder / f"{name}.md").write_text("\n".join([*lines, ""]))
