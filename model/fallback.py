"""The linear forecasters that serve a stream from its first seconds."""

import numpy as np

from msgode.model.missing import interpolate
from msgode.model.ridge import Ridge
from msgode.model.window import Floats

LAGS = 12
# Frames that are forecast directly. A longer horizon takes several such hops, so it costs no more memory.
HOP = 10
JOINT_CHANNELS = 48
REFIT_FRAMES = 100


class Fallback:
    """The last value, an autoregression per channel, and one across channels.

    The joint one covers the whole stream where it is narrow, and otherwise each node or each channel, which keeps
    the cost linear in the stream's width.
    """

    def __init__(self, nodes: int, features: int, horizon: int) -> None:
        channels = nodes * features
        joint = next(size for size in (channels, features, 1) if size <= JOINT_CHANNELS)
        self._horizon, self._hop = horizon, min(horizon, HOP)
        self._own = Ridge(channels, 1, LAGS, self._hop, penalty=0.1, anchored=True)
        self._joint = Ridge(channels // joint, joint, LAGS, self._hop, penalty=100, anchored=False)
        self._origin = np.full(channels, np.nan)
        """Each channel's first typical value. Sums of products about it keep their precision."""
        self._range = np.zeros(channels)
        self._unfitted: list[Floats] = []
        self._waiting = 0
        self._fitted = 0
        self._joint_matters = True

    def observe(self, frames: Floats, *, joint_matters: bool) -> None:
        """Take the frames [T, C] that follow the last ones. A joint model of little use is solved less often."""
        self._joint_matters = joint_matters
        self._unfitted.append(frames)
        self._waiting += len(frames)
        # Often at first, when each example changes the solution.
        if self._waiting - (LAGS + self._hop - 1) >= min(REFIT_FRAMES, max(self._fitted, LAGS)):
            self._fit()

    def restart(self) -> None:
        """The next frames do not follow the last ones."""
        if self._waiting >= LAGS + self._hop:
            self._fit()
        self._unfitted, self._waiting = [], 0

    def forecast(self, past: Floats) -> Floats:
        """[3, H, C] from `past` [T, C], in the order above. NaN for a channel that `past` lacks."""
        recent = past[-LAGS:]
        if np.isnan(recent).any():
            recent = interpolate(past)[-LAGS:]
        if len(recent) < LAGS:
            recent = np.pad(recent, [(LAGS - len(recent), 0), (0, 0)], "edge")
        forecasts = np.empty((3, self._horizon, past.shape[1]))
        shifted = np.where(np.isnan(recent + self._origin), 0, recent - self._origin)
        forecasts[0] = recent[-1]
        for row, ridge in (1, self._own), (2, self._joint):
            path = shifted
            while len(path) < LAGS + self._horizon:
                path = np.concatenate([path, ridge.forecast(path)])
            forecasts[row] = path[LAGS : LAGS + self._horizon] + (recent[-1] - shifted[-1])
        return forecasts

    def _fit(self) -> None:
        raw = np.concatenate(self._unfitted)
        frames = interpolate(raw)
        ordered = np.sort(frames, 0)
        low, middle, high = ordered[[len(frames) // 20, len(frames) // 2, -1 - len(frames) // 20]]
        self._origin = np.where(np.isnan(self._origin), middle, self._origin)
        # One wild reading would otherwise dominate the sums for months.
        self._range = np.fmax(high - low, 0.98 * self._range)
        reach = 10 * np.where(self._range > 0, self._range, np.maximum(np.abs(middle), 1))
        frames = np.nan_to_num(frames.clip(middle - reach, middle + reach) - self._origin)
        self._own.add(frames, 1)
        self._joint.add(frames, REFIT_FRAMES * (1 if self._joint_matters else 4))
        overlap = LAGS + self._hop - 1
        self._fitted += len(frames) - overlap
        self._unfitted, self._waiting = [raw[-overlap:].copy()], overlap
