"""Forecasts streams of interacting systems, and learns their modes without labels or forgetting.

The exports load on first use, so that the commands start without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from msgode.daemon.api import from_array, learn, predict
    from msgode.daemon.settings import Settings, load_settings
    from msgode.daemon.store import Store
    from msgode.model.mode import Mode
    from msgode.streams.records import Forecast, InputError, Observation
    from msgode.streams.simulator import Simulation, simulate
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'msgode' has no attribute {name!r}")
        return getattr(import_module(f"msgode.{_HOMES[name]}"), name)


_HOMES = {
    "Forecast": "streams.records",
    "InputError": "streams.records",
    "Mode": "model.mode",
    "Observation": "streams.records",
    "Settings": "daemon.settings",
    "Simulation": "streams.simulator",
    "Store": "daemon.store",
    "from_array": "daemon.api",
    "learn": "daemon.api",
    "load_settings": "daemon.settings",
    "predict": "daemon.api",
    "simulate": "streams.simulator",
}
__all__ = [
    "Forecast",
    "InputError",
    "Mode",
    "Observation",
    "Settings",
    "Simulation",
    "Store",
    "from_array",
    "learn",
    "load_settings",
    "predict",
    "simulate",
]
