"""The pieces of work. Each keeps its result in the folder, and does nothing if that is there already.

A sequence's result holds `rows`: after each system, the scores on it and on those before. A row is null for a learner
that has nothing to show yet.
"""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from time import process_time
from typing import Any

from benchmarks.continual import budgets, product
from benchmarks.continual.folder import Folder
from benchmarks.continual.peers import PEERS
from benchmarks.continual.tasks import SEQUENCES, Task
from benchmarks.continual.variants import ABLATIONS, learn_variant
from benchmarks.rivals import RIVALS, Joint, Learner
from benchmarks.rivals.rehearsal import SmallReplay
from msgode.model.batch import ahead
from msgode.model.mode import Mode
from msgode.model.pool import Pool

OURS, OURS_ON_BUDGET = "ms-gode", "ms-gode-on-budget"
METHODS = (OURS, OURS_ON_BUDGET, *RIVALS, *PEERS)
# Settings are chosen on short sequences of other runs, with part of the budget.
TUNING = {"particles": ("S2", "S5", "C2", "S8"), "cells": ("EGFR1", "Ran1", "EGFR2")}
TUNING_SEED, TUNING_SHARE = 100, 0.25
TUNED = RIVALS | {"small-replay": SmallReplay}
ABLATED = ("S5", "S8", "C2")


def family(sequence: str) -> str:
    return "cells" if sequence == "cells" else "particles"


def mode(folder: Folder, method: str, system: str, seed: int) -> tuple[Mode, float]:
    """`method` is one of ours, or an ablation."""
    variant = "shipped" if method == OURS_ON_BUDGET else method

    def work() -> tuple[Mode, float]:
        task = folder.task(system, seed)
        if method == OURS:
            return product.learn(task, seed, folder.size.steps)
        start = process_time()
        return learn_variant(ABLATIONS[variant], task, seed, folder.size.seconds), process_time() - start

    return folder.mode(f"{variant}-{system}-{seed}", work)


def ablation(folder: Folder, name: str) -> Any:
    def one(system: str) -> dict[str, float]:
        made, seconds = mode(folder, name, system, 0)
        return _given(made, folder.task(system, 0)) | {"seconds": seconds, "bytes": made.parameters.size_bytes}

    return folder.result(f"ablations/{name}", lambda: {system: one(system) for system in ABLATED})


def peer(folder: Folder, method: str, system: str, seed: int) -> Any:
    def work() -> dict[str, float]:
        task = folder.task(system, seed)
        return task.score(PEERS[method](task))

    return folder.result(f"peers/{method}-{system}-{seed}", work)


def trial(folder: Folder, method: str, kind: str, setting: float) -> float:
    """The average error at the end of a tuning sequence."""

    def work() -> float:
        tasks = [folder.task(system, TUNING_SEED) for system in TUNING[kind]]
        learner = TUNED[method](tasks, setting, TUNING_SEED)
        rows = _in_turn(learner, tasks, folder.size.seconds * TUNING_SHARE, every_row=False)["rows"]
        return fmean(score["mse"] for score in rows[-1])

    return folder.result(f"tuning/{method}-{kind}-{setting}", work)


def sequence(folder: Folder, method: str, name: str, seed: int) -> Any:
    work: Callable[..., Any] = _rival if method in RIVALS else _peer if method in PEERS else _ours
    return folder.result(f"sequences/{method}-{name}-{seed}", lambda: work(folder, method, name, seed))


def _peer(folder: Folder, method: str, name: str, seed: int) -> dict[str, Any]:
    scores = [peer(folder, method, system, seed) for system in SEQUENCES[name]]
    return {"rows": [scores[: last + 1] for last in range(len(scores))]}


def _rival(folder: Folder, method: str, name: str, seed: int) -> dict[str, Any]:
    rival, tasks = RIVALS[method], [folder.task(system, seed) for system in SEQUENCES[name]]
    setting = min(rival.CHOICES, key=partial(trial, folder, method, family(name)))
    learner = rival(tasks, setting, seed)
    return _in_turn(learner, tasks, folder.size.seconds, every_row=rival is not Joint) | {"setting": setting}


def _in_turn(learner: Learner, tasks: Sequence[Task], seconds: float, *, every_row: bool) -> dict[str, Any]:
    rows, spent = [], []
    for count, task in enumerate(tasks, 1):
        start = process_time()
        learner.learn(task, partial(budgets.cpu_seconds, seconds))
        spent.append(process_time() - start)
        shown = every_row or count == len(tasks)
        rows.append([old.score(learner.forecast(old)) for old in tasks[:count]] if shown else None)
    return {"rows": rows, "seconds": spent}


def _ours(folder: Folder, method: str, name: str, seed: int) -> dict[str, Any]:
    """A mode does not depend on those before it, so the sequences share them."""
    tasks = [folder.task(system, seed) for system in SEQUENCES[name]]
    modes, seconds = zip(*(mode(folder, method, task.system, seed) for task in tasks), strict=True)
    examiners = [product.Examiner(task) for task in tasks]
    result = {
        "rows": [[e.through_python(modes[:count]) for e in examiners[:count]] for count in range(1, len(tasks) + 1)],
        "given": [_given(own, task) for own, task in zip(modes, tasks, strict=True)],
        "seconds": seconds,
        "bytes": [own.parameters.size_bytes for own in modes],
    }
    if method == OURS and seed == 0:
        result["command"] = [examiner.through_command(modes) for examiner in examiners]
    return result


def _given(own: Mode, task: Task) -> dict[str, float]:
    return task.score(Pool().run([own], ahead(task.test.windows, task.horizon))[0])
