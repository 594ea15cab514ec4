"""Small systems with known behaviour, which learn in a second or two."""

import numpy as np

import msgode
from msgode.daemon.replay import replay
from msgode.model.pool import Pool
from msgode.model.training import Recipe
from msgode.model.window import Window
from msgode.streams import wire
from msgode.streams.records import Event, Forecast

STEP = 0.1
RECIPE = Recipe(context=24, horizon=8, steps=120)
QUICK = ["window.context=24", "window.horizon=8", "training.steps=120", "training.min_frames=400"]


def oscillators(speed, frames, seed=0, nodes=3):
    """[frames, nodes, 2]: noisy circles, each node at its own multiple of `speed`."""
    rng = np.random.default_rng(seed)
    pace = STEP * speed * np.linspace(1, 1.6, nodes) + rng.normal(0, 0.01, (frames, nodes))
    phase = pace.cumsum(0) + rng.uniform(0, 6, nodes)
    return np.stack([np.sin(phase), np.cos(phase)], -1) + rng.normal(0, 0.03, (frames, nodes, 2))


def there_and_back(frames=700):
    return np.concatenate([oscillators(speed, frames, seed) for seed, speed in enumerate((1, 3, 1))])


def window(values, edges=None, step=STEP):
    frames, nodes = values.shape[:2]
    times = np.arange(frames)[:, None].repeat(nodes, 1) * step
    return Window(values, times, [edges] * frames, tuple(f"n{index}" for index in range(nodes)), step)


def observations(values, **options):
    return list(msgode.from_array(values, STEP, **options))


def play(records, modes=(), *overrides, learned=None):
    """A replay's summary, forecasts and events. Its new modes and versions are added to `learned`."""
    results = []
    summary = replay(records, msgode.load_settings(None, [*QUICK, *overrides]), Pool(modes), results.append)
    outputs = [output for result in results for output in result.outputs]
    if learned is not None:
        learned += [mode for result in results for mode in result.learned]
    return summary, only(Forecast, outputs), only(Event, outputs)


def only(kind, outputs):
    return [output for output in outputs if isinstance(output, kind)]


def write(path, records):
    path.write_bytes(b"".join(wire.encode(record) + b"\n" for record in records))
    return path


def sets(overrides):
    return [word for override in overrides for word in ("--set", str(override))]
