"""A mode: everything that was learned about one regime. It never changes once made."""

import math
from dataclasses import dataclass

import numpy as np

from msgode.model.backbone import Backbone
from msgode.model.kernel import In1, In2, In3, kernel
from msgode.model.missing import mean_seen, observed_mean
from msgode.model.profile import Profile
from msgode.model.scaler import Scaler
from msgode.model.window import Floats, Window

STEP_TOLERANCE = 1.25
ERROR_FLOOR = 1e-6


@dataclass(frozen=True, slots=True, eq=False)
class Description:
    """The data that a mode expects."""

    scaler: Scaler
    nodes: tuple[str, ...] | None
    """The names along the N axis. None where nodes are interchangeable, and then N is 1."""
    kinds: tuple[str, ...]
    step: float


@dataclass(frozen=True, slots=True, eq=False)
class Parameters:
    """What training produces: a mask over the backbone, and a small dense part."""

    backbone: Backbone
    data: Description
    mask: bytes
    gains: Floats
    biases: Floats
    embedding: Floats
    """[N, up to EMBEDDING]"""

    @property
    def size_bytes(self) -> int:
        return len(self.mask) + self.gains.nbytes + self.biases.nbytes + self.embedding.nbytes


def same_step(one: float, other: float) -> bool:
    return 1 / STEP_TOLERANCE <= one / other <= STEP_TOLERANCE


@dataclass(frozen=True, slots=True, eq=False)
class Calibration:
    """How wrong a mode usually is, and how its regime moves. Leads beyond the last repeat it."""

    log_error: Floats
    """[H]: the mean log of a frame's error, by lead."""
    spread: float
    """How much that log varies from window to window."""
    margin: Floats
    """[H, F]: the scaled distance that holds 90% of the errors."""
    motion: Profile


@dataclass(frozen=True, slots=True, eq=False)
class Probe:
    """A held-out window and what followed it, kept to measure forgetting."""

    past: Window
    future: Window

    @property
    def answerable(self) -> bool:
        """Whether some channel was observed in both."""
        return bool((~np.isnan(self.past.values).all(0) & ~np.isnan(self.future.values).all(0)).any())


@dataclass(frozen=True, slots=True, eq=False)
class Mode:
    """One regime's mask, with what is needed to recognise the regime and to tell whether it was forgotten."""

    id: str
    name: str | None
    version: int
    parameters: Parameters
    calibration: Calibration
    probes: tuple[Probe, ...]
    probe_scale: Floats
    """[N, F]: the first version's scale, in which every version's error on the probes is measured."""
    errors: dict[str, float]
    """Scaled MSE. On held-out windows: `network`, `last_value` and `mean`. On the probes, when admitted: `probes`."""
    frames: int
    """How many frames all its versions were learned from."""
    device: str
    """Where it was trained."""
    summaries: Floats
    """[windows, D]: what the shortlist learns the regime from."""
    absorbed: tuple[str, ...] = ()
    """The ids of the modes that were merged into it."""

    @property
    def scaler(self) -> Scaler:
        return self.parameters.data.scaler

    def fits(self, window: Window) -> bool:
        data = self.parameters.data
        return (
            window.features == self.parameters.backbone.features
            and same_step(window.step, data.step)
            and data.nodes in (None, window.nodes)
        )

    def error(self, misses: Floats) -> float:
        """The mean square of `misses` [..., N, F], in this mode's own scale."""
        return float(observed_mean((misses / self.scaler.scale) ** 2))

    def log_errors(self, misses: Floats) -> Floats:
        """Each frame's mean, over nodes, of the log of that error. One node's collision barely moves it."""
        return _log_errors(misses.reshape(-1, *misses.shape[-2:]), self.scaler.scale).reshape(misses.shape[:-2])

    def excess(self, misses: Floats, lead: int = 0) -> Floats:
        """[H]: the log of each frame's error over the usual one, from `misses` [H, N, F] that start at `lead`."""
        return _excess(misses, self.scaler.scale, self.calibration.log_error, lead)

    def mean_excess(self, misses: Floats) -> float:
        return mean_seen(self.excess(misses))

    def margin(self, horizon: int) -> Floats:
        """[H, N, F]: half the width of the 90% interval, in the user's units."""
        return np.asarray(self.calibration.margin.take(np.arange(horizon), 0, mode="clip")[:, None] * self.scaler.scale)


@kernel
def _log_errors(misses: In3, scale: In2) -> Floats:
    logs = np.empty(len(misses))
    for frame in range(len(misses)):
        total = nodes = 0.0
        for node in range(misses.shape[1]):
            squares = count = 0.0
            for feature in range(misses.shape[2]):
                miss = misses[frame, node, feature] / scale[min(node, len(scale) - 1), feature]
                if miss == miss:
                    squares, count = squares + miss * miss, count + 1
            if count:
                total, nodes = total + math.log(squares / count + ERROR_FLOOR), nodes + 1
        logs[frame] = total / nodes
    return logs


@kernel
def _excess(misses: In3, scale: In2, usual: In1, lead: int) -> Floats:
    logs = _log_errors(misses, scale)
    for frame in range(len(logs)):
        logs[frame] -= usual[min(lead + frame, len(usual) - 1)]
    return logs
