"""The linear forecasters that serve a stream from its first seconds."""

from collections.abc import Sequence

import numpy as np

from msgode.model.missing import interpolate
from msgode.model.ridge import Prior, Ridge
from msgode.model.window import Floats

LAGS = 12
# Frames that are forecast directly. A longer horizon takes several such hops, so it costs no more memory.
HOP = 10
JOINT_CHANNELS = 48
REFIT_FRAMES = 100
OWN = Prior(penalty=0.1, half_life=30_000, anchored=True)
JOINT = Prior(penalty=100, half_life=30_000)
PARTNER = Prior(penalty=70, half_life=1_000, tapered=True)
# A change is noticed late, so a regime's partner leaves the newest frames alone.
PARTNER_DELAY = 10


def fallback(nodes: int, features: int, horizon: int) -> "Autoregressions":
    """One autoregression per channel, and one across channels, for all that a stream has done."""
    own = Ridge(nodes * features, 1, LAGS, min(horizon, HOP), OWN)
    return Autoregressions([own, _joint(nodes, features, horizon, JOINT)], nodes * features, horizon, 0)


def partner(nodes: int, features: int, horizon: int) -> "Autoregressions":
    """One across channels, for what a stream has lately done in one regime."""
    return Autoregressions([_joint(nodes, features, horizon, PARTNER)], nodes * features, horizon, PARTNER_DELAY)


def _joint(nodes: int, features: int, horizon: int, prior: Prior) -> Ridge:
    """It covers the whole stream if that is narrow, else each node or channel, so cost is linear in the width."""
    channels = nodes * features
    joint = next(size for size in (channels, features, 1) if size <= JOINT_CHANNELS)
    return Ridge(channels // joint, joint, LAGS, min(horizon, HOP), prior)


class Autoregressions:
    """Ridges that learn from the same frames, all but the newest `delay`. The last one is the costly one."""

    def __init__(self, ridges: Sequence[Ridge], channels: int, horizon: int, delay: int) -> None:
        self.ridges = ridges
        self._hop, self._delay = min(horizon, HOP), delay
        self._origin = np.full(channels, np.nan)
        """Each channel's first typical value. Sums of products about it keep their precision."""
        self._range = np.zeros(channels)
        self._unfitted: list[Floats] = []
        self._waiting = 0
        self.examples = 0
        self._patience = REFIT_FRAMES
        self._haste = 1.0

    def observe(self, frames: Floats, *, matters: bool, sure: bool = True) -> None:
        """Take the frames [T, C] that follow the last ones, and learn from them only once `sure` of them.

        Unless it `matters`, the last ridge is seldom solved.
        """
        self._patience = REFIT_FRAMES * (1 if matters else 4)
        # A view would keep its whole context alive.
        self._unfitted.append(frames.copy())
        self._waiting += len(frames)
        # Often at first, when each example changes the solution.
        wait = min(REFIT_FRAMES, max(self.examples, LAGS)) / (self._haste if self.examples < 2 * REFIT_FRAMES else 1)
        if self._waiting - self._delay - (LAGS + self._hop - 1) >= (wait if sure else 5 * REFIT_FRAMES):
            self._fit(self._delay)

    def restart(self, spoiled: int = 0) -> None:
        """The next frames do not follow the last ones, of which the newest `spoiled` are not to be learned from."""
        if self._waiting - spoiled >= LAGS + self._hop:
            self._fit(spoiled)
        self._unfitted, self._waiting = [], 0

    def forecast(self, recent: Floats, out: Floats) -> None:
        """Fill `out` [ridges, H, C] from the `recent` frames [LAGS, C], in which a channel is whole or all NaN."""
        for row, ridge in enumerate(self.ridges):
            ridge.forecast(recent, self._origin, out[row])

    def _fit(self, delay: int) -> None:
        raw = np.concatenate(self._unfitted)
        frames = interpolate(raw[: len(raw) - delay])
        if not self.examples:
            # Streams that start together must not all be fitted at the same moments, or forecasts would queue. So each
            # has its own early pace, drawn from its rises, which neither its name nor its units can change.
            self._haste += np.nonzero(frames[1:] > frames[:-1])[0].sum() % 16 / 16
        ordered = np.sort(frames, 0)
        low, middle, high = ordered[[len(frames) // 20, len(frames) // 2, -1 - len(frames) // 20]]
        self._origin = np.where(np.isnan(self._origin), middle, self._origin)
        # One wild reading would otherwise dominate the sums for months.
        self._range = np.fmax(high - low, 0.98 * self._range)
        reach = 10 * np.where(self._range > 0, self._range, np.maximum(np.abs(middle), 1))
        frames = frames.clip(middle - reach, middle + reach) - self._origin
        frames[np.isnan(frames)] = 0
        for ridge in self.ridges:
            ridge.add(frames, self._patience if ridge is self.ridges[-1] else 1)
        overlap = LAGS + self._hop - 1
        self.examples += len(frames) - overlap
        self._unfitted, self._waiting = [raw[-overlap - delay :].copy()], overlap + delay
