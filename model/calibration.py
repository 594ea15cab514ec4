"""Measures what is usual for a mode: its error at each lead, and how its regime moves."""

from dataclasses import replace

import numpy as np

from msgode.model.missing import observed_mean
from msgode.model.mode import Calibration, Description, Mode
from msgode.model.profile import Profile
from msgode.model.signature import FIGURES
from msgode.model.window import Floats


def calibrate(mode: Mode, misses: Floats, fitted: Floats) -> Calibration:
    """From the `misses` [B, H, N, F] on held-out windows, and those on training windows.

    The held-out windows are few and may all be calm. So the training windows set a floor under the usual error and
    its spread, though never a ceiling.
    """
    (usual, spread), (floor, least) = (_usual(mode, own, misses.shape[1]) for own in (misses, fitted))
    distances = np.abs(misses / mode.scaler.scale).transpose(1, 3, 0, 2)
    margin = np.array([[_quantile(cell) for cell in lead] for lead in distances])
    margin = np.nan_to_num(np.fmax.accumulate(margin), nan=1.645)
    return replace(mode.calibration, log_error=np.maximum(usual, floor), spread=max(spread, least), margin=margin)


def widen(mode: Mode, misses: Floats, motion: Profile) -> Calibration:
    """The calibration of an even mixture of the mode's own data and other data, on which it made `misses`."""
    old = mode.calibration
    usual, spread = _usual(mode, misses, len(old.log_error))
    apart = float((usual - old.log_error).mean()) / 2
    spread = float(np.sqrt((spread**2 + old.spread**2) / 2 + apart**2))
    motion = old.motion.merge(motion)
    motion = replace(motion, count=motion.count / 2)
    return replace(old, log_error=(usual + old.log_error) / 2, spread=spread, motion=motion)


def motion_of(signatures: Floats, data: Description) -> Profile:
    """The profile of `signatures` [B, 4, N, F]. Its counts are the shares of them in which each channel moved."""
    if data.nodes is None:
        signatures = signatures.swapaxes(1, 2).reshape(-1, FIGURES, 1, signatures.shape[-1])
    profile = Profile.of(signatures)
    return replace(profile, count=profile.count / len(signatures))


def _usual(mode: Mode, misses: Floats, leads: int) -> tuple[Floats, float]:
    logs = mode.log_errors(misses)
    usual = observed_mean(logs, 0)
    known = np.flatnonzero(~np.isnan(usual))
    spread = float(np.sqrt(observed_mean(observed_mean(logs - usual, 1) ** 2)))
    return np.interp(np.arange(leads), known, usual[known]), spread


def _quantile(distances: Floats) -> float:
    seen = distances[~np.isnan(distances)]
    return float(np.quantile(seen, 0.9)) if len(seen) else np.nan
