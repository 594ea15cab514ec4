"""An online ridge autoregression that forecasts every lead directly."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import get_lapack_funcs

from msgode.model.kernel import Doubles2, Doubles3, In1, In2, Singles3, kernel
from msgode.model.window import Floats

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

    It keeps only means and correlations, so memory does not grow with the stream, and units do not matter.
    """

    def __init__(self, groups: int, channels: int, lags: int, horizon: int, prior: Prior) -> None:
        self._groups, self._channels, self._lags, self._horizon = groups, channels, lags, horizon
        self._prior, self._inputs = prior, lags * channels
        self._type = np.dtype(np.float32 if prior.penalty >= SINGLE_PENALTY else np.float64)
        self._total = 0.0
        """The weight of all examples."""
        self._columns = np.zeros((3, groups, (lags + horizon) * channels))
        """The mean, the variance and the unit of each input and then each output."""
        self._correlations: Floats | None = None
        """[G, inputs, inputs + outputs]"""
        self._weights = np.zeros((groups, 0, 0), np.float32)
        self._solved_columns = self._columns
        self._solved = self._unsolved = 0

    @property
    def size_bytes(self) -> int:
        """Once it is solved."""
        outputs = self._horizon * self._channels
        return self._groups * self._inputs * (self._type.itemsize * (self._inputs + outputs) + 4 * outputs)

    def add(self, frames: Floats, patience: int) -> None:
        """Add every example in `frames` [T, G * C], which has no gaps.

        Solving is the costly part. It waits for `patience` new examples, or for their number to double.
        """
        count = len(frames) - self._lags - self._horizon + 1
        kept = self._total * 0.5 ** (count / self._prior.half_life)
        self._total = kept + count
        examples = self._examples(frames)
        shrinking = _standardise(examples, kept, self._columns).astype(self._type)
        examples = examples.astype(self._type, copy=False)
        added = examples[..., : self._inputs].mT @ examples
        if self._correlations is None:
            self._correlations = added
        else:
            self._correlations *= shrinking[:, None]
            self._correlations *= shrinking[:, : self._inputs, None]
            self._correlations += added
        self._unsolved += count
        # With far fewer examples than the penalty, the solution would be little more than the mean.
        if self._unsolved >= min(patience, max(self._solved, self._prior.penalty / 2)):
            self._solve(self._correlations)
            self._solved, self._unsolved = self._solved + self._unsolved, 0

    def forecast(self, recent: Floats, origin: Floats, out: Floats) -> None:
        """Fill `out` [H, G * C] from the `recent` frames, hop by hop. The examples were measured from `origin`."""
        if self._solved:
            _forecast(recent, origin, self._weights, self._solved_columns, self._prior.anchored, out)
        else:
            out[:] = recent[-1]

    def _solve(self, correlations: Floats) -> None:
        gram, crossed = correlations[..., : self._inputs].copy(), correlations[..., self._inputs :]
        diagonal = np.arange(self._inputs)
        penalty = self._prior.penalty * (self._lags - diagonal // self._channels) ** self._prior.tapered
        gram[:, diagonal, diagonal] += penalty / self._total
        if self._channels == 1:
            weights = np.linalg.solve(gram, crossed)
        else:
            # Four times as quick as numpy, but for one group at a time.
            solve = get_lapack_funcs("posv", dtype=self._type)
            weights = np.array([solve(a.T, b, overwrite_a=True)[1] for a, b in zip(gram, crossed, strict=True)])
        self._weights, self._solved_columns = np.ascontiguousarray(weights, np.float32), self._columns.copy()

    def _examples(self, frames: Floats) -> Floats:
        """[G, examples + 1, inputs + outputs]. The last row is left for `_standardise`."""
        span = self._lags + self._horizon
        grouped = np.ascontiguousarray(frames.reshape(len(frames), self._groups, -1).swapaxes(0, 1))
        spans = sliding_window_view(grouped, span, axis=1).swapaxes(2, 3)
        examples = np.empty((self._groups, spans.shape[1] + 1, span, self._channels))
        examples[:, :-1] = spans - spans[:, :, self._lags - 1, None] if self._prior.anchored else spans
        return examples.reshape(*examples.shape[:2], -1)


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
