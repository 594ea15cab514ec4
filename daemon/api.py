"""Learning and forecasting from Python, without the daemon. Bad input raises InputError."""

from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from msgode.daemon.journal import report
from msgode.daemon.offline import learn_mode, predict_runs
from msgode.daemon.settings import Settings
from msgode.model.mode import Mode
from msgode.model.pool import Pool
from msgode.model.training import Progress
from msgode.streams import files, wire
from msgode.streams.records import Forecast, InputError, Irregularity, Observation, Record
from msgode.streams.runs import Recording, gather

Data = str | PathLike[str] | Iterable[Record]
"""A recording's path, or its records."""


def learn(
    data: Data,
    name: str,
    *,
    modes: Iterable[Mode] = (),
    settings: Settings | None = None,
    progress: Progress | None = None,
) -> Mode:
    """Train one mode on data that holds one regime, and check it on the last fifth.

    `modes` are those that it will be used beside. If one of them has this name, the result is its next version.
    """
    settings = settings or Settings()
    return learn_mode(_recording(data, settings), name, Pool(modes), settings, progress)


def predict(
    data: Data, modes: Iterable[Mode], *, settings: Settings | None = None, progress: Progress | None = None
) -> list[Forecast]:
    """One forecast per run, from its last observation, by the mode that forecasts that run best.

    A run that no mode suits gets the linear forecast, and its `mode` is None.
    """
    settings = settings or Settings()
    return predict_runs(
        _recording(data, settings), modes if isinstance(modes, Pool) else Pool(modes), settings, progress
    )


def from_array(
    values: ArrayLike,
    step: float,
    *,
    stream: str = "stream",
    run: str | None = None,
    nodes: Sequence[str] | None = None,
) -> Iterator[Observation]:
    """Observations from `values` [frames, nodes] or [frames, nodes, features], `step` seconds apart. NaN is missing."""
    array = np.asarray(values, float)
    if array.ndim not in (2, 3) or not step > 0:
        raise InputError("values need the shape [frames, nodes] or [frames, nodes, features], and a positive step")
    names = [f"n{index}" for index in range(array.shape[1])] if nodes is None else nodes
    if not len(names) == len(set(names)) == array.shape[1]:
        raise InputError(f"the array has {array.shape[1]} nodes, which need as many different names")
    return (
        Observation(
            stream, frame * step, dict(zip(names, rows.reshape(len(names), -1).tolist(), strict=True)), None, run
        )
        for frame, rows in enumerate(array)
    )


def _recording(data: Data, settings: Settings) -> Recording:
    records = files.read(Path(data), settings.input) if isinstance(data, str | PathLike) else map(wire.vet, data)
    recording = gather(records, settings.window.fixed_step, settings.window.context)
    collided = recording.irregular[Irregularity.COLLIDED]
    report(recording.rejected, len(recording.rejected), usable=bool(recording.stretches), collided=collided)
    return recording
