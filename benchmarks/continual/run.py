"""The paper's evaluation: python -m benchmarks.continual OUT [--quick]

Writes results.md, results.json and pictures to OUT. Run it again to resume, or to add methods, sequences or seeds.
"""

import argparse
import importlib.util
import multiprocessing
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from tqdm import tqdm

from benchmarks.continual import jobs, pictures, report
from benchmarks.continual.folder import Folder, Size
from benchmarks.continual.peers import PEERS
from benchmarks.continual.tasks import SEQUENCES
from benchmarks.continual.variants import ABLATIONS
from benchmarks.rivals import RIVALS
from msgode.daemon.compute import one_thread

QUICK = Size(share=0.03, seconds=0.3, steps=150)
Job = tuple[Callable[..., Any], *tuple[Any, ...]]


def stages(arguments: argparse.Namespace) -> Iterator[tuple[str, list[Job]]]:
    """A job needs only the results of earlier stages."""
    methods, ablated = [m for m in arguments.methods if m in jobs.METHODS], "ablations" in arguments.methods
    often = (jobs.OURS, "last-value", "mean", "ridge-var")
    runs = [
        (method, name, seed)
        for method, name in product(methods, arguments.sequences)
        for seed in range(arguments.seeds if method in often else arguments.rival_seeds)
    ]
    pieces = [(method, system, seed) for method, name, seed in runs for system in SEQUENCES[name]]
    tuned = [(method, jobs.family(name)) for method, name, _ in runs if method in RIVALS]
    tuned += [("small-replay", kind) for method, kind in tuned if (method, kind) == ("gcl", "particles")]
    tasks = [(system, seed) for _, system, seed in pieces]
    tasks += [(system, jobs.TUNING_SEED) for _, kind in tuned for system in jobs.TUNING[kind]]
    tasks += [(system, 0) for system in jobs.ABLATED if ablated]
    yield "simulating", [(Folder.task, *task) for task in tasks]
    yield "training", [(jobs.peer if p[0] in PEERS else jobs.mode, *p) for p in pieces if p[0] not in RIVALS]
    trials = [(jobs.trial, m, kind, setting) for m, kind in tuned for setting in jobs.TUNED[m].CHOICES]
    yield "ablations and tuning", [*((jobs.ablation, name) for name in ABLATIONS if ablated), *trials]
    yield "sequences", [(jobs.sequence, *run) for run in runs]


def _work(order: tuple[Folder, Job]) -> None:
    folder, (function, *arguments) = order
    if any(word in (*SEQUENCES["cells"], "cells") for word in arguments):
        # Loaded now, or the first learner to meet a large graph would pay for it from its budget.
        with warnings.catch_warnings(action="ignore"):
            importlib.import_module("torch_geometric.utils")
    with one_thread():
        function(folder, *arguments)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--quick", action="store_true", help="few runs and little training: its figures mean nothing")
    everything = [*jobs.METHODS, "ablations"]
    parser.add_argument("--methods", nargs="*", choices=everything, default=everything)
    parser.add_argument("--sequences", nargs="+", choices=SEQUENCES, default=list(SEQUENCES))
    parser.add_argument("--seeds", type=int, default=3, help="for the shipped model and the cheap baselines")
    parser.add_argument("--rival-seeds", type=int, default=1, help="for every other method")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    arguments = parser.parse_args(argv)
    if "chronos-bolt-tiny" in arguments.methods and not importlib.util.find_spec("chronos"):
        parser.error("chronos-bolt-tiny needs: pip install --editable '.[benchmarks]'")
    folder = Folder(arguments.out, QUICK if arguments.quick else Size())
    folder.claim()
    with multiprocessing.get_context("spawn").Pool(arguments.workers) as workers:
        for label, stage in stages(arguments):
            orders = [(folder, job) for job in dict.fromkeys(stage)]
            list(tqdm(workers.imap_unordered(_work, orders), label, len(orders), disable=not orders))
    results = report.collect(folder)
    print(report.write(results, folder.path))
    pictures.draw(results, folder)
