"""What a handover costs in accuracy, since the linear forecasters are not carried over. It needs no broker."""

from pathlib import Path

import numpy as np

import msgode
from benchmarks.faults.broker import Broker
from benchmarks.faults.checker import STEP
from benchmarks.faults.delivery import Figures
from benchmarks.faults.feeder import WINDOW, Circles, known_mode
from benchmarks.faults.rig import FROZEN
from msgode.daemon.engine import Engine
from msgode.model.pool import Pool

STREAMS, BEFORE, AFTER = 20, 1003, 400
SPANS = {"first 100 frames": slice(10), "next 300": slice(10, None)}


def handover(_: Broker, __: Path, seed: int) -> Figures:
    """Mean squared errors: handed over, undisturbed, and of the last value."""
    settings, figures = msgode.load_settings(None, [*WINDOW, FROZEN]), {}
    for name, pool in ("with a mode", Pool([known_mode()])), ("with none", Pool()):
        errors = []
        for stream in range(STREAMS):
            values = Circles(1000 + STREAMS * seed + stream).frames(1, BEFORE + AFTER + 8)
            records, old, new = (
                list(msgode.from_array(values[:-8], STEP)),
                Engine(settings, pool),
                Engine(settings, pool),
            )
            old.step(records[:BEFORE])
            new.take_over([], {"stream": old.residents.save("stream")}, 0)
            outputs = (
                [own for own in engine.step(records[BEFORE:]).outputs if isinstance(own, msgode.Forecast)]
                for engine in (new, old)
            )
            for pair in zip(*outputs, strict=True):
                seen = round(pair[0].t / STEP) + 1
                guesses = [np.stack([node.mean for node in own.nodes.values()], 1) for own in pair]
                errors.append([((own - values[seen : seen + 8]) ** 2).mean() for own in (*guesses, values[seen - 1])])
        by_forecast = np.reshape(errors, (STREAMS, -1, 3)).mean(0)
        figures |= {f"{name}, {span}": by_forecast[part].mean(0).round(4).tolist() for span, part in SPANS.items()}
    return figures
