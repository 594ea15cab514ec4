"""Runs a benchmark's jobs on all cores and keeps each result, so that an interrupted run goes on where it stopped."""

import argparse
import json
import multiprocessing
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from msgode.daemon.compute import one_thread

Job = Callable[[], dict[str, Any]]


def parser(description: str | None, quick: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("out", type=Path, metavar="OUT")
    made.add_argument("--quick", action="store_true", help=quick)
    made.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    made.add_argument("--workers", type=int, default=os.cpu_count())
    return made


def results(jobs: Mapping[str, Job], arguments: argparse.Namespace) -> dict[str, dict[str, Any]]:
    folder = arguments.out / ("quick" if arguments.quick else "full")
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{name}.json" for name in jobs}
    orders = [(jobs[name], path) for name, path in paths.items() if not path.exists()]
    if arguments.workers > 1 and len(orders) > 1:
        with multiprocessing.get_context("spawn").Pool(arguments.workers) as workers:
            list(tqdm(workers.imap_unordered(_work, orders), total=len(orders), disable=None))
    else:
        list(map(_work, orders))
    return {name: json.loads(path.read_text()) for name, path in paths.items()}


def _work(order: tuple[Job, Path]) -> None:
    job, path = order
    with one_thread():
        path.write_text(json.dumps(job(), indent=1))


def table(columns: Mapping[str, str], rows: Mapping[str, list[dict[str, Any]]]) -> str:
    """Markdown. `columns` gives each heading a format, such as "{right:.1%}". Seeds share a cell."""
    lines = [["", *columns], ["---"] * (len(columns) + 1)]
    for name, seeds in rows.items():
        cells = [[form.format(**seed) for seed in seeds] for form in columns.values()]
        lines.append([name, *(", ".join(cell if len(set(cell)) > 1 else cell[:1]) for cell in cells)])
    return "\n".join("| " + " | ".join(line) + " |" for line in lines) + "\n"
