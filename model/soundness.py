"""Whether a mode is safe to use. One that is not would stop, or spoil the forecasts of, every replica that loads it."""

import math
import warnings

import numpy as np

from msgode.model.familiarity import Oddness
from msgode.model.forgetting import probe_error
from msgode.model.mode import Mode
from msgode.model.pool import Pool
from msgode.model.signature import signature
from msgode.model.summary import summarise


def sound(mode: Mode) -> bool:
    """It does once with the mode all that the engine will, on the mode's own probes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _fits_together(mode) and _forecasts(mode)
    except Exception:  # Numba, numpy and torch each have their own ways of refusing an array.
        return False


def _fits_together(mode: Mode) -> bool:
    """The compiled loops do not check their indices."""
    parameters, calibration, past = mode.parameters, mode.calibration, mode.probes[0].past
    shape = len(parameters.data.nodes or "1"), parameters.backbone.features
    arrays = parameters.gains, parameters.biases, parameters.embedding, calibration.log_error, calibration.margin
    return bool(
        mode.version > 0
        and all(math.isfinite(mode.errors[name]) for name in ("network", "last_value", "probes"))
        and all(np.isfinite(array).all() for array in (*arrays, mode.scaler.scale))
        and mode.scaler.scale.shape == shape
        and len(calibration.log_error)
        and mode.summaries.shape[1:] == summarise(past).shape
        and mode.fits(past)
    )


def _forecasts(mode: Mode) -> bool:
    past = mode.probes[0].past
    Oddness.of(mode, 0.0, past, signature(past.values))
    return math.isfinite(probe_error(Pool([mode]), mode)) and bool(mode.margin(1).size)
