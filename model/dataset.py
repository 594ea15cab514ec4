"""Training data: runs of one regime, split in time, cropped at random, and described for the network."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from msgode.model.batch import SAMPLES, Batch, against
from msgode.model.missing import observed_mean, observed_variance
from msgode.model.mode import Description, Probe
from msgode.model.scaler import fit_scaler
from msgode.model.window import Floats, Ints, Window

HELD_OUT = 0.2
MAX_KINDS = 4
SHORTEST_RUN = 4
LEADS = 25


class TooLittleDataError(ValueError):
    """The runs cannot fill both a training set and a held-out set."""


def split(runs: Sequence[Window]) -> tuple[list[Window], list[Window]]:
    """The earlier frames to train on, and the last fifth to check on. No frame is in both."""
    runs = [run for run in runs if _usable(run)]
    left = round((1 - HELD_OUT) * sum(map(len, runs)))
    training, held_out = [], []
    for run in runs:
        cut = min(max(left, 0), len(run))
        if len(runs) >= 1 / HELD_OUT and min(cut, len(run) - cut) < 4 * SAMPLES:
            cut = len(run) if 2 * cut > len(run) else 0
        training.append(run[:cut])
        held_out.append(run[cut:])
        left -= len(run)
    training, held_out = list(filter(_usable, training)), list(filter(_usable, held_out))
    if not training or not held_out:
        raise TooLittleDataError(
            f"{sum(map(len, runs))} frames in runs of at least {SHORTEST_RUN} are too few to train and check a mode"
        )
    return training, held_out


def _usable(run: Window) -> bool:
    return int((~np.isnan(run.values)).any((1, 2)).sum()) >= SHORTEST_RUN


def describe(runs: Sequence[Window], *, same_nodes: bool) -> Description:
    named = same_nodes and _nodes_differ(runs)
    graphs = {id(edges): edges for run in runs for edges in run.edges}.values()
    kinds = Counter(kind for edges in graphs for _, _, kind in edges or ())
    return Description(
        fit_scaler(runs, per_node=named),
        runs[0].nodes if named else None,
        tuple(sorted(kinds, key=lambda kind: (-kinds[kind], kind))[:MAX_KINDS]) or ("",),
        float(np.median([run.step for run in runs])),
    )


def _nodes_differ(runs: Sequence[Window]) -> bool:
    """Whether a node's name says much about its level, range or pace. A few runs cannot show that it does not."""
    if len(runs) < 4:
        return True
    levels = [observed_mean(run.values, 0) for run in runs]
    ranges = [np.log(observed_variance(run.values) + 1e-30) for run in runs]
    paces = [np.log(observed_mean(np.diff(run.values, axis=0) ** 2, 0) + 1e-30) for run in runs]
    for table in map(np.stack, (levels, ranges, paces)):
        between = np.nan_to_num(observed_variance(observed_mean(table, 0)))
        within = np.nan_to_num(observed_mean(observed_variance(table), 0))
        if (between > within * (0.3 + 5 / len(runs))).any():
            return True
    return False


class Crops:
    """Every place where the runs can be cut into a past and a future."""

    def __init__(self, runs: Sequence[Window], context: int) -> None:
        self._runs, self._context = runs, context
        self.nodes = max(len(run.nodes) for run in runs)
        cuts = []
        for index, run in enumerate(runs):
            observed = np.flatnonzero((~np.isnan(run.values)).any((1, 2)))
            margin = min(SAMPLES, len(observed) // 2)
            cuts += [(index, frame + 1) for frame in observed[margin - 1 : len(observed) - margin].tolist()]
        self._cuts = cuts
        room = np.array([len(runs[index]) - cut for index, cut in cuts])
        self._roomiest, self._room = np.argsort(-room, kind="stable"), np.sort(room)
        # Data with gaps will be followed by data with more.
        self._thinning = 0.6 if np.mean([np.isnan(run.values).mean() for run in runs]) > 0.05 else 0.15

    def __len__(self) -> int:
        return len(self._cuts)

    def _probe(self, index: int, horizon: int) -> Probe:
        run, cut = self._cuts[index]
        return Probe(self._runs[run][max(0, cut - self._context) : cut], self._runs[run][cut : cut + horizon])

    def spaced(self, count: int, horizon: int) -> list[Probe]:
        """Up to `count` crops, evenly spread."""
        return [self._probe(index, horizon) for index in spread_over(len(self), count)]

    def sample(self, count: int, horizon: int, rng: np.random.Generator) -> list[Probe]:
        """Random crops. Some lose part of their past, so that a mode copes with gaps that its data never had.

        A crop with a short future costs as much as any other, so those are passed over while enough others remain.
        """
        short = min(int(self._room.searchsorted(horizon // 2)), len(self) // 2)
        probes = [self._probe(index, horizon) for index in self._roomiest[rng.integers(len(self) - short, size=count)]]
        return [Probe(_thinned(p.past, rng), p.future) if rng.random() < self._thinning else p for p in probes]


def spread_over(length: int, count: int) -> Ints:
    """Up to `count` different indices below `length`, evenly spaced."""
    return np.unique(np.linspace(0, length - 1, count + 2)[1:-1].round().astype(int))


def _thinned(past: Window, rng: np.random.Generator) -> Window:
    lost = rng.random(past.times.shape) < 0.1 + 0.5 * rng.random()
    # Links that were only assumed must not be leaned on, or one dead sensor would spoil the others' forecasts.
    if past.edges[-1] is None and rng.random() < 0.5:
        dead = (rng.random((len(past.nodes), 1)) < 0.2) | (rng.random(past.values.shape[1:]) < 0.1)
        lost = np.broadcast_to(dead, past.values.shape)
    values = past.values.copy()
    values[lost] = np.nan
    return Window(values, past.times, past.edges, past.nodes, past.step)


def skimmed(probes: Sequence[Probe], rng: np.random.Generator) -> list[Probe]:
    """With at most LEADS frames of each future, evenly spaced from a random start. Neighbours would teach the same."""
    stride = -(-max(len(probe.future) for probe in probes) // LEADS)
    starts = rng.integers(stride, size=len(probes)).tolist()
    return [Probe(p.past, p.future[at % len(p.future) :: stride]) for p, at in zip(probes, starts, strict=True)]


def questions(probes: Sequence[Probe]) -> tuple[Batch, Floats]:
    return against([probe.past for probe in probes], [probe.future for probe in probes])
