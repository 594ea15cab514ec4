"""A mode: everything that was learned about one regime. It never changes once made."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from msgode.model.backbone import EMBEDDING, Backbone, frozen_weights, masked_layers
from msgode.model.masks import unpack
from msgode.model.missing import observed_mean
from msgode.model.network import Network
from msgode.model.scaler import Scaler
from msgode.model.signature import Profile
from msgode.model.window import Floats, Ints, Window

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
        return observed_mean(np.log(observed_mean((misses / self.scaler.scale) ** 2, -1) + ERROR_FLOOR), -1)

    def excess(self, misses: Floats, leads: Ints | None = None) -> Floats:
        """[..., H]: the log of each frame's error over the usual one at its lead, from `misses` [..., H, N, F]."""
        leads = np.arange(misses.shape[-3]) if leads is None else leads
        return np.asarray(self.log_errors(misses) - self.calibration.log_error.take(leads, mode="clip"))

    def margin(self, horizon: int) -> Floats:
        """[H, N, F]: half the width of the 90% interval, in the user's units."""
        return np.asarray(self.calibration.margin.take(np.arange(horizon), 0, mode="clip")[:, None] * self.scaler.scale)


def assemble(group: Sequence[Parameters]) -> Network:
    """One network for masks with the same backbone, edge kinds and step, and no clash of node names."""
    first = group[0]
    nodes = max(len(member.embedding) for member in group)

    def per_node(arrays: list[Floats]) -> Floats:
        return np.stack([np.broadcast_to(array, (nodes, array.shape[1])) for array in arrays])

    masks = torch.stack([unpack(member.mask, first.backbone) for member in group])
    layers = masked_layers(
        first.backbone,
        torch.tensor(frozen_weights(first.backbone)) * masks,
        torch.from_numpy(np.stack([member.gains for member in group])),
        torch.from_numpy(np.stack([member.biases for member in group])),
    )
    embeddings = [np.pad(m.embedding, [(0, 0), (0, EMBEDDING - m.embedding.shape[1])]) for m in group]
    return Network(
        first.backbone,
        layers,
        first.data.kinds,
        first.data.step,
        torch.from_numpy(per_node(embeddings)),
        Scaler(per_node([m.data.scaler.centre for m in group]), per_node([m.data.scaler.scale for m in group])),
    )
