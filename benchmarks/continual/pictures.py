"""Heat maps of the performance matrices, and forecasts beside what happened."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from benchmarks.continual import jobs
from benchmarks.continual.folder import Folder
from benchmarks.continual.report import Results
from benchmarks.continual.tasks import SEQUENCES
from msgode.model.batch import ahead
from msgode.model.pool import Pool

EXAMPLES = ("S5", "S8", "C4", "EGFR1")


def draw(results: Results, folder: Folder) -> None:
    for name, systems in SEQUENCES.items():
        if own := {method: by[name] for method, by in results["methods"].items() if name in by}:
            _heat_maps(own, systems).savefig(folder.path / f"matrix-{name}.png", dpi=70)
    learned = {system for name in results["methods"].get(jobs.OURS, ()) for system in SEQUENCES[name]}
    if systems := [system for system in EXAMPLES if system in learned]:
        _forecasts(folder, systems).savefig(folder.path / "forecasts.png", dpi=70)


def _heat_maps(methods: Results, systems: tuple[str, ...]) -> Figure:
    columns = min(5, len(methods))
    rows = -(-len(methods) // columns)
    figure = Figure((2.8 * columns + 1.5, 3 * rows), layout="constrained")
    tables = np.array([own["matrix"] for own in methods.values()], float)
    norm = LogNorm(np.nanmin(tables), np.nanmax(tables))
    for at, ((method, own), table) in enumerate(zip(methods.items(), tables, strict=True), 1):
        axes = figure.add_subplot(rows, columns, at)
        image = axes.imshow(table, cmap="magma_r", norm=norm)
        axes.set_title(f"{method}: {own['performance']:.3g}")
        axes.set_xticks(range(len(systems)), systems, fontsize=8)
        axes.set_yticks(range(len(systems)), systems, fontsize=8)
    figure.supxlabel("tested on")
    figure.supylabel("after learning")
    figure.colorbar(image, ax=figure.axes, label="mean squared error", shrink=0.8)
    return figure


def _forecasts(folder: Folder, systems: list[str]) -> Figure:
    """For each system, the test run with the median error."""
    figure = Figure((4 * len(systems), 3.4), layout="constrained")
    for axes, system in zip(figure.subplots(1, len(systems), squeeze=False)[0], systems, strict=True):
        task, (mode, _) = folder.task(system, 0), jobs.mode(folder, jobs.OURS, system, 0)
        forecasts = Pool().run([mode], ahead(task.test.windows, task.horizon))[0]
        errors = np.nanmean(((forecasts - task.future) / task.ranges) ** 2, (1, 2, 3))
        run, context = np.argsort(errors)[len(errors) // 2], task.test.values.shape[1]
        later = context + np.arange(task.horizon)
        for colour, node in enumerate(np.linspace(0, len(task.test.nodes) - 1, 3).astype(int)):
            scale = np.broadcast_to(task.ranges, forecasts.shape[2:])[node, 0]
            axes.plot(task.test.values[run, :, node, 0] / scale, ".", color=f"C{colour}", label="observed")
            axes.plot(later, task.future[run, :, node, 0] / scale, color=f"C{colour}", alpha=0.4, lw=4, label="truth")
            axes.plot(later, forecasts[run, :, node, 0] / scale, "--", color=f"C{colour}", label="forecast")
        axes.set(title=system, xlabel="frame")
    figure.legend(handles=figure.axes[0].lines[:3], loc="outside upper right", ncols=3)
    figure.supylabel("first feature, scaled")
    return figure
