"""An online ridge autoregression that forecasts every lead directly."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import get_lapack_funcs

from msgode.model.kernel import Doubles2, Doubles3, In1, In2, Singles3, kernel
from msgode.model.window import Floats, Ints

# Inputs further than this from those it was fitted on, in mean squared deviations, get less and less trust.
TRUSTED = 9.0
# A penalty of at least this drowns the rounding of 32-bit floats, which halve the memory and the time.
SINGLE_PENALTY = 10.0


class Prior(NamedTuple):
    penalty: float
    half_life: float
    """Examples lose half their weight over this many frames, so that the first day does not outvote the present."""
    anchored: bool = False
    """Work on differences from the last value, and so shrink towards that value and not the mean."""
    tapered: bool = False
    """The penalty grows in proportion to the lag."""


class Ridge:
    """G independent regressions, each from the last `lags` frames of its C channels to their next `horizon`.

    It keeps only means, the inputs' correlations and its weights, so memory does not grow with the stream, and units do
    not matter.
    """

    def __init__(self, groups: int, channels: int, lags: int, horizon: int, prior: Prior) -> None:
        self._groups, self._channels, self._lags, self._horizon = groups, channels, lags, horizon
        self._prior, self._inputs = prior, lags * channels
        self._type = np.dtype(np.float32 if prior.penalty >= SINGLE_PENALTY else np.float64)
        self._total = 0.0
        """The weight of all examples."""
        self._columns = np.zeros((3, groups, (lags + horizon) * channels))
        """The mean, the variance and the unit of each input and then each output."""
        self._triangle: Floats | None = None
        """[G, any]: half of the inputs' correlations."""
        self._weights = np.zeros((groups, 0, 0), np.float32)
        self._waiting: list[Floats] = []
        self._solved = self._unsolved = 0

    @property
    def size_bytes(self) -> int:
        """Once it is solved."""
        return (
            self._groups * self._inputs * (self._type.itemsize * self._inputs // 2 + 4 * self._horizon * self._channels)
        )

    def add(self, frames: Floats, patience: int) -> None:
        """Add every example in `frames` [T, G * C], which has no gaps.

        Solving is the costly part. It waits for `patience` new examples, or for their number to double.
        """
        self._waiting.append(frames)
        self._unsolved += len(frames) - self._lags - self._horizon + 1
        # With far fewer examples than the penalty, the solution would be little more than the mean.
        if self._unsolved >= min(patience, max(self._solved, self._prior.penalty / 2)):
            correlations = self._recalled()
            for waiting in self._waiting:
                self._pool(waiting, correlations)
            self._solve(correlations)
            self._solved, self._unsolved, self._waiting = self._solved + self._unsolved, 0, []

    def forecast(self, recent: Floats, origin: Floats, out: Floats) -> None:
        """Fill `out` [H, G * C] from the `recent` frames, hop by hop. The examples were measured from `origin`."""
        if self._solved:
            _forecast(recent, origin, self._weights, self._columns, self._prior.anchored, out)
        else:
            out[:] = recent[-1]

    def _recalled(self) -> Floats:
        """[G, inputs, inputs + outputs]: the correlations. Those with the outputs follow from the last solution."""
        if self._triangle is None:
            return np.zeros((self._groups, self._inputs, self._columns.shape[2]), self._type)
        gram = self._triangle.take(_folding(self._inputs)[1], 1)
        return np.concatenate([gram, gram @ self._weights + self._penalty()[:, None] * self._weights], 2)

    def _pool(self, frames: Floats, correlations: Floats) -> None:
        examples = self._examples(frames)
        count = examples.shape[1] - 1
        kept = self._total * 0.5 ** (count / self._prior.half_life)
        self._total = kept + count
        shrinking = _standardise(examples, kept, self._columns).astype(self._type)
        examples = examples.astype(self._type, copy=False)
        correlations *= shrinking[:, None]
        correlations *= shrinking[:, : self._inputs, None]
        correlations += examples[..., : self._inputs].mT @ examples

    def _penalty(self) -> Floats:
        lags = self._lags - np.arange(self._inputs) // self._channels
        return np.asarray(self._prior.penalty / self._total * lags**self._prior.tapered, self._type)

    def _solve(self, correlations: Floats) -> None:
        gram, crossed = correlations[..., : self._inputs].copy(), correlations[..., self._inputs :]
        flat = gram.reshape(self._groups, -1)
        triangle = flat.take(_folding(self._inputs)[0], 1)
        flat[:, :: self._inputs + 1] += self._penalty()
        if self._channels == 1:
            weights = np.linalg.solve(gram, crossed)
        else:
            # Four times as quick as numpy, but for one group at a time.
            solve = get_lapack_funcs("posv", dtype=self._type)
            weights = np.array([solve(a.T, b, overwrite_a=True)[1] for a, b in zip(gram, crossed, strict=True)])
        if self._triangle is None:
            self._triangle, self._weights = triangle, np.ascontiguousarray(weights, np.float32)
        else:
            # In place, or the holes left by thousands of streams would never be given back.
            self._triangle[:], self._weights[:] = triangle, weights

    def _examples(self, frames: Floats) -> Floats:
        """[G, examples + 1, inputs + outputs]. The last row is left for `_standardise`."""
        span = self._lags + self._horizon
        grouped = np.ascontiguousarray(frames.reshape(len(frames), self._groups, -1).swapaxes(0, 1))
        shape, strides = (self._groups, len(frames) - span + 1, span, self._channels), grouped.strides
        spans: Floats = np.ndarray(shape, float, grouped, strides=(*strides[:2], *strides[1:]))
        examples = np.empty((self._groups, spans.shape[1] + 1, span, self._channels))
        examples[:, :-1] = spans - spans[:, :, self._lags - 1, None] if self._prior.anchored else spans
        return examples.reshape(*examples.shape[:2], -1)


@cache
def _folding(side: int) -> tuple[Ints, Ints]:
    """The flat indices that take half of a symmetric matrix, and those [side, side] that bring it back."""
    rows, columns = np.triu_indices(side)
    back = np.empty((side, side), int)
    back[rows, columns] = back[columns, rows] = np.arange(len(rows))
    return rows * side + columns, back


@kernel
def _standardise(examples: Doubles3, kept: float, columns: Doubles3) -> Floats:
    """Pool the examples with `columns`, which weigh `kept`, and scale them so that their products add to correlations.

    The last row becomes the shift of the mean (Chan's update). Returns the factors [G, columns] for the old products.
    """
    groups, count, width = len(examples), examples.shape[1] - 1, examples.shape[2]
    total = kept + count
    shrinking, scratch = np.empty((groups, width)), np.empty((2, width))
    own, squares = scratch[0], scratch[1]
    for group in range(groups):
        rows, means, variances, units = examples[group], columns[0, group], columns[1, group], columns[2, group]
        scratch.fill(0.0)
        for row in range(count):
            for at in range(width):
                own[at] += rows[row, at]
        for at in range(width):
            own[at] /= count
            rows[count, at] = own[at] + (own[at] - means[at]) * np.sqrt(kept * count / total)
        for row in range(count + 1):
            for at in range(width):
                rows[row, at] -= own[at]
                squares[at] += rows[row, at] * rows[row, at]
        for at in range(width):
            means[at] += (own[at] - means[at]) * count / total
            variances[at] = (kept * variances[at] + squares[at]) / total
            # A constant has no deviation of its own, only rounding noise.
            unit = np.sqrt(variances[at] + 1e-11 * means[at] * means[at] + 1e-200)
            shrinking[group, at] = units[at] / unit * np.sqrt(kept / total)
            units[at], squares[at] = unit, 1 / (unit * np.sqrt(total))
        for row in range(count + 1):
            for at in range(width):
                rows[row, at] *= squares[at]
    return shrinking


@kernel
def _forecast(recent: In2, origin: In1, weights: Singles3, columns: Doubles3, anchored: bool, out: Doubles2) -> None:
    groups, inputs, outputs = weights.shape
    lags, horizon, channels = len(recent), len(out), recent.shape[1] // groups
    path, scores = np.empty(inputs + horizon * channels + outputs), np.empty(inputs)
    sums = np.empty(outputs, np.float32)
    for group in range(groups):
        means, units, own, first = columns[0, group], columns[2, group], weights[group], group * channels
        for lag in range(lags):
            for channel in range(channels):
                shifted = recent[lag, first + channel] - origin[first + channel]
                path[lag * channels + channel] = shifted if shifted == shifted else 0.0
        for start in range(0, horizon * channels, outputs):
            last, surprise = start + inputs - channels, 0.0
            for row in range(0, inputs, channels):
                for channel in range(channels):
                    at = row + channel
                    score = (path[start + at] - anchored * path[last + channel] - means[at]) / units[at]
                    scores[at], surprise = score, surprise + score * score
            trust = TRUSTED / max(surprise / inputs, TRUSTED)
            sums.fill(0)
            for at in range(inputs):
                single = np.float32(scores[at] * trust)
                for output in range(outputs):
                    sums[output] += single * own[at, output]
            for row in range(inputs, inputs + outputs, channels):
                for channel in range(channels):
                    at, latest = row + channel, path[last + channel]
                    drift = means[at] if anchored else means[at] - latest
                    path[start + at] = latest + trust * drift + sums[at - inputs] * units[at]
        for lead in range(horizon):
            for channel in range(channels):
                moved = path[inputs + lead * channels + channel] - path[inputs - channels + channel]
                out[lead, first + channel] = recent[lags - 1, first + channel] + moved
