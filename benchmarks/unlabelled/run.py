"""The mode decision on simulated streams: python -m benchmarks.unlabelled OUT [--quick]"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import msgode
from benchmarks import parallel
from benchmarks.unlabelled.scenarios import CHANGING, STEADY
from benchmarks.unlabelled.scoring import Audit

DECISIONS = {
    "Systems": "{systems}",
    "Modes after pass 1": "{modes}",
    "Systems told apart": "{named}",
    "Created in pass 2": "{created_later}",
    "Right mode": "{right:.1%}",
    "Median delay": "{delay:.0f}",
    "Drifts per change": "{drifts_per_change:.2f}",
}
ERRORS = {
    "Published": "{forecast:.3g}",
    "Over labelled": "{over_labelled:.2f}",
    "Network": "{network:.3g}",
    "Linear": "{linear:.3g}",
    "Last value": "{last_value:.3g}",
    "Coverage": "{coverage:.1%}",
    "Just after a change": "{coverage_after_change:.0%}",
}
CALM = {"Forecasts": "{forecasts}", "Modes": "{created}", "Drifts": "{drifts}", "Coverage": "{coverage:.1%}"}


def play(name: str, seed: int, quick: bool) -> dict[str, Any]:
    settings = msgode.load_settings(
        None, ["window.context=30", f"training.seed={seed}", *["training.steps=30"] * quick]
    )
    rng = np.random.default_rng(seed)
    if name in STEADY:
        return Audit(STEADY[name](rng, 300 if quick else 10_000), settings).steady()
    return Audit(CHANGING[name](rng), settings).changing()


def main(argv: Sequence[str] | None = None) -> None:
    parser, everything = parallel.parser(__doc__, "little training: its figures mean nothing"), [*CHANGING, *STEADY]
    parser.add_argument("--scenarios", nargs="+", choices=everything, default=everything)
    arguments = parser.parse_args(argv)
    names, seeds = arguments.scenarios, arguments.seeds
    jobs = {f"{name}.{seed}": partial(play, name, seed, arguments.quick) for name in names for seed in seeds}
    done = parallel.results(jobs, arguments)
    for columns, family in (DECISIONS, CHANGING), (ERRORS, CHANGING), (CALM, STEADY):
        if rows := {name: [done[f"{name}.{seed}"] for seed in seeds] for name in names if name in family}:
            print(parallel.table(columns, rows))
