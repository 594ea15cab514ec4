"""The results so far, as JSON and as tables."""

import json
from collections.abc import Iterable, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.continual import jobs
from benchmarks.continual.folder import Folder
from benchmarks.continual.tasks import SEQUENCES
from benchmarks.continual.variants import ABLATIONS

Results = dict[str, Any]


def matrix(rows: Sequence[Sequence[dict[str, float]] | None]) -> np.ndarray:
    """[after system, on system], with NaN where nothing was tested."""
    table = np.full((len(rows), len(rows)), np.nan)
    for after, row in enumerate(rows):
        table[after, : len(row or ())] = [score["mse"] for score in row or ()]
    return table


def averages(table: np.ndarray) -> tuple[float, float]:
    """Average performance and average forgetting, as in the paper's appendix A.4."""
    return float(table[-1].mean()), float((table[-1] - table.diagonal())[:-1].mean())


def collect(folder: Folder) -> Results:
    methods: Results = {}
    for method in jobs.METHODS:
        for name in SEQUENCES:
            if runs := list(takewhile(bool, (folder.read(f"sequences/{method}-{name}-{seed}") for seed in count()))):
                methods.setdefault(method, {})[name] = _summary(runs)
    tuning = {
        f"{method} on {kind}": errors
        for kind in jobs.TUNING
        for method, learner in jobs.TUNED.items()
        if (errors := {s: e for s in learner.CHOICES if (e := folder.read(f"tuning/{method}-{kind}-{s}"))})
    }
    ablations = {name: result for name in ABLATIONS if (result := folder.read(f"ablations/{name}"))}
    return {"size": folder.read("size"), "methods": methods, "tuning": tuning, "ablations": ablations}


def _summary(runs: Sequence[Results]) -> Results:
    """Means over seeds, except for the largest time and size."""

    def mean(rows: Iterable[Sequence[dict[str, float]]], key: str) -> float:
        return float(np.mean([[score[key] for score in row] for row in rows]))

    tables, finals = [matrix(run["rows"]) for run in runs], [run["rows"][-1] for run in runs]
    performance, forgetting = np.transpose([averages(table) for table in tables])
    summary = {
        "seeds": len(runs),
        "performance": performance.mean(),
        "performance_by_seed": performance.tolist(),
        "forgetting": forgetting.mean(),
        "forgetting_by_seed": forgetting.tolist(),
        "matrix": np.mean(tables, 0).tolist(),
    }
    summary |= {key: mean(finals, key) for key in finals[0][0] if key != "mse"}
    for key in "given", "command":
        if key in runs[0]:
            summary[key] = mean((run[key] for run in runs if key in run), "mse")
    if "seconds" in runs[0]:
        summary["seconds"] = np.mean([run["seconds"] for run in runs])
    if "bytes" in runs[0]:
        summary |= {f"most_{key}": max(max(run[key]) for run in runs) for key in ("seconds", "bytes")}
    return summary | ({"setting": runs[0]["setting"]} if "setting" in runs[0] else {})


def write(results: Results, out: Path) -> str:
    rounded = json.loads(
        json.dumps(results), parse_float=lambda x: float(f"{float(x):.5g}"), parse_constant=lambda _: None
    )
    (out / "results.json").write_text(json.dumps(rounded) + "\n")
    text = "\n\n".join(f"## {title}\n\n{table}" for title, table in tables(rounded).items()) + "\n"
    (out / "results.md").write_text(text)
    return text


def tables(results: Results) -> dict[str, str]:
    methods = results["methods"]
    names = [name for name in SEQUENCES if any(name in own for own in methods.values())]
    heads = [f"Sequence {name}" if name.isdigit() else name.title() for name in names]

    def by_method(key: str) -> str:
        rows = [
            [method, min(own["seeds"] for own in by.values()), *(by.get(name, {}).get(key) for name in names)]
            for method, by in methods.items()
            if key == "performance" or method not in jobs.PEERS
        ]
        return _table(["Method", "Seeds", *heads], rows)

    ours = methods.get(jobs.OURS, {})
    details = {
        "Error, with the mask chosen per run": lambda own: own["performance"],
        "The same, lowest seed": lambda own: min(own["performance_by_seed"]),
        "The same, highest seed": lambda own: max(own["performance_by_seed"]),
        "The same, through `msgode predict`, seed 0": lambda own: own["command"],
        "Error, with the right mask given": lambda own: own["given"],
        "Share of runs that chose the right mask": lambda own: own["right_mask"],
        "Coverage of the 90% interval": lambda own: own["coverage"],
        "CPU-seconds of `msgode learn`, mean": lambda own: own["seconds"],
        "The same, most": lambda own: own["most_seconds"],
        "Bytes of mask and dense part, most": lambda own: own["most_bytes"],
    }
    rows = [[label, *(pick(ours[name]) if name in ours else None for name in names)] for label, pick in details.items()]
    ablations = [
        [
            ABLATIONS[name].about,
            *(own[system]["mse"] for system in jobs.ABLATED),
            own["S5"]["seconds"],
            own["S5"]["bytes"],
        ]
        for name, own in results["ablations"].items()
    ]
    tuning = [
        [name, jobs.TUNED[name.split()[0]].SETTING, ", ".join(f"{s}: {_cell(e)}" for s, e in errors.items())]
        for name, errors in results["tuning"].items()
    ]
    cells = [[method, by["cells"]["global_mse"]] for method, by in methods.items() if "cells" in by]
    return {
        "Average performance": by_method("performance"),
        "Average forgetting": by_method("forgetting"),
        "The shipped model": _table(["Measure", *heads], rows),
        "Cells under one global scale": _table(["Method", "Error"], cells),
        "Ablations": _table(["Variant", *jobs.ABLATED, "CPU-seconds", "Bytes"], ablations),
        "Tuning": _table(["Rival", "Setting", "Error at each value"], tuning),
    }


def _table(heads: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [f"| {' | '.join(map(_cell, row))} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)
