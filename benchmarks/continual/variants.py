"""MS-GODE on a budget of CPU time, as shipped and with one part changed or put back as the paper has it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from time import process_time
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.continual import budgets
from benchmarks.continual.tasks import Task
from msgode.model.backbone import OUTPUT_LAYERS, Backbone, Layer
from msgode.model.dataset import Crops
from msgode.model.learning import learn
from msgode.model.mode import Description, Mode, Parameters
from msgode.model.network import Network
from msgode.model.optimiser import Optimiser
from msgode.model.pool import Pool
from msgode.model.trainee import Trainee
from msgode.model.training import Lesson, Recipe, batch_size, fit, lessons
from msgode.model.window import Window

# Kept back from the budget for checking and calibrating the mode.
_CLOSING = 0.03


@dataclass(frozen=True)
class Variant:
    about: str
    backbone: dict[str, Any] = field(default_factory=dict)
    keep: float | None = None
    dropout: float = 0.0
    dense: bool = True
    rotate: bool = True
    """SOAP, or else plain Adam."""
    rate: float | None = None
    """A constant learning rate with the full horizon throughout, in place of both schedules."""
    epochs: int | None = None
    """This many crops from each run, in place of the budget."""


_PAPERS_MASK = Variant("", {"strands": 1}, rotate=False)
SHIPPED = Variant("As shipped")
ABLATIONS = {
    "shipped": SHIPPED,
    "paper": replace(
        _PAPERS_MASK,
        about="The paper's settings: one strand, no dense part, width 128, Adam at 0.0005, 20 epochs",
        backbone={"strands": 1, "width": 128},
        dense=False,
        rate=0.0005,
        epochs=20,
    ),
    "one-strand": replace(_PAPERS_MASK, about="One strand, with Adam"),
    "one-strand-top-k": replace(_PAPERS_MASK, about="One strand, with Adam, top-k keeping 50%", keep=0.5),
    "one-strand-no-dense": replace(_PAPERS_MASK, about="One strand, with Adam, no dense part", dense=False),
    "adam": Variant("Adam in place of SOAP", rotate=False),
    "slow": Variant("A constant rate of 0.0005 and a fixed horizon", rate=0.0005),
    "top-k": Variant("Top-k keeping 30%", keep=0.3),
    "dropout": Variant("Dropout of 0.1", dropout=0.1),
    "no-dense": Variant("No dense part", dense=False),
    "rk4": Variant("Runge-Kutta, one step per frame", {"solver": "rk4", "solver_step": 1.0}),
}
# With the authors' solver too, which decides the time.
PAPERS = replace(ABLATIONS["paper"], backbone=ABLATIONS["paper"].backbone | ABLATIONS["rk4"].backbone)


@dataclass(frozen=True, slots=True)
class _Dropped(Layer):
    share: float

    def __call__(self, rows: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, torch.nn.functional.dropout(rows, self.share), self.weight)


class Varied(Trainee):
    def __init__(self, variant: Variant, features: int, data: Description, rng: np.random.Generator) -> None:
        super().__init__(Backbone(features, len(data.kinds), **variant.backbone), data, variant.keep, rng)
        self._variant = variant

    def optimiser(self) -> Optimiser:
        return super().optimiser() if self._variant.rotate else Optimiser(self.learned, [])

    def network(self, learned: Tensor) -> Network:
        network = super().network(learned)
        if not (share := self._variant.dropout):
            return network
        # The layers whose inputs are hidden units.
        hidden = {name: network.layers[name] for name in ("encoded", "update", *OUTPUT_LAYERS)}
        dropped = {name: _Dropped(layer.weight, layer.bias, share) for name, layer in hidden.items()}
        return replace(network, layers={**network.layers, **dropped})

    def move(self, step: Tensor) -> None:
        if not self._variant.dense:
            step[self.backbone.size :] = 0
        super().move(step)


def learn_variant(variant: Variant, task: Task, seed: int, seconds: float) -> Mode:
    start = process_time()
    torch.manual_seed(seed)

    def trainer(runs: Sequence[Window], data: Description, recipe: Recipe, *_: object) -> Parameters:
        rng, crops = np.random.default_rng(seed), Crops(runs, recipe.context)
        shares = budgets.cpu_seconds(max(seconds * (1 - _CLOSING) - (process_time() - start), 1e-3))
        if variant.epochs:
            shares = budgets.steps(variant.epochs * len(runs) // batch_size(crops.nodes, len(crops)))
        course: Iterable[Lesson] = lessons(shares, recipe.reach)
        if rate := variant.rate:
            course = (Lesson(recipe.reach, rate) for _ in shares)
        return fit(Varied(variant, runs[0].features, data, rng), crops, course, rng)

    return replace(learn(task.training.windows, Pool(), task.recipe(seed), trainer=trainer), name=task.system)
