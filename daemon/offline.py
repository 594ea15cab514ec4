"""Learning and forecasting on whole recordings, with no engine and no decision over time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from msgode.daemon.compute import one_thread, pick_device, recipe_of, with_retry
from msgode.daemon.forecasts import forecast_of, window_of
from msgode.daemon.settings import Settings
from msgode.model.choice import choose
from msgode.model.dataset import TooLittleDataError
from msgode.model.forecaster import Forecaster
from msgode.model.learning import learn, next_version
from msgode.model.mode import Mode, same_step
from msgode.model.pool import Pool, Trial
from msgode.model.training import Progress
from msgode.model.window import Floats, Window
from msgode.streams.framing import Tick
from msgode.streams.records import MAX_NAME, Forecast, InputError
from msgode.streams.runs import Recording

POOLED = 4
_RUNS_AT_ONCE = 256


def check_name(name: str) -> None:
    if not 0 < len(name) <= MAX_NAME or not name.isprintable():
        raise InputError(f"a mode's name must have 1 to {MAX_NAME} printable characters")


def learn_mode(
    recording: Recording, name: str, pool: Pool, settings: Settings, progress: Progress | None = None
) -> Mode:
    """A mode from every run of `recording`. If `pool` has one of that name, this is its next version."""
    check_name(name)
    runs = [window_of(tick) for _, tick in recording.stretches]
    if len(widths := sorted({run.features for run in runs})) > 1:
        raise InputError(f"one mode cannot learn nodes with {widths[0]} values and nodes with {widths[-1]}")
    steps = sorted(run.step for run in runs if len(run) > 1)
    if steps and not same_step(steps[0], steps[-1]):
        raise InputError(f"the streams' steps range from {steps[0]:g} to {steps[-1]:g} s: set window.step")
    try:
        with one_thread():
            learning = partial(learn, runs, pool, recipe_of(settings), progress=progress)
            mode = with_retry(learning, pick_device(settings.training.device))
    except TooLittleDataError as error:
        raise InputError(str(error)) from None
    trivial = min(mode.errors["last_value"], mode.errors["mean"])
    if not mode.errors["network"] <= 1.25 * trivial + 1e-3:
        raise InputError(
            f"the mode failed its check: its held-out error is {mode.errors['network']:.3g}, against {trivial:.3g} "
            "for the last value or the mean; the recording may be too short, or hold more than one regime"
        )
    if not (old := next((known for known in pool if known.name == name), None)):
        return replace(mode, name=name)
    if not all(mode.fits(probe.past) for probe in old.probes):
        raise InputError(f"the name {name!r} belongs to {old.id}, a mode for other nodes or another step")
    return next_version(old, mode)


def predict_runs(
    recording: Recording, pool: Pool, settings: Settings, progress: Progress | None = None
) -> list[Forecast]:
    """One forecast per run, from its end, by the mode that this run alone selects."""
    ends = list({(stream, tick.run): (stream, tick) for stream, tick in recording.stretches}.values())
    forecasts: list[Forecast] = []
    with one_thread():
        for at in range(0, len(ends), _RUNS_AT_ONCE):
            forecasts += _predict(ends[at : at + _RUNS_AT_ONCE], pool, settings)
            if progress:
                progress(min(at + _RUNS_AT_ONCE, len(ends)), len(ends))
    return forecasts


def _predict(ends: Sequence[tuple[str, Tick]], pool: Pool, settings: Settings) -> list[Forecast]:
    context, horizon = settings.window.context, settings.window.horizon
    runs = [window_of(tick) for _, tick in ends]
    served = {row: mode for row, mode in enumerate(_select(runs, pool, context)) if mode}
    means = pool.forecast([*served.values()], [runs[row][-context:] for row in served], horizon)
    networks = dict(zip(served, means, strict=True))
    forecasts = []
    for row, (stream, tick) in enumerate(ends):
        mode = served.get(row)
        bands = (networks[row], mode.margin(horizon)) if mode else _linear(runs[row], settings)
        forecasts.append(forecast_of(stream, tick, context, mode, *bands))
    return list(filter(None, forecasts))


def _select(runs: Sequence[Window], pool: Pool, context: int) -> list[Mode | None]:
    """Pooled over each run's last few windows."""
    windows = [
        [
            run[max(end - context, 0) : end]
            for end in range(len(run), min(context, len(run)) - 1, -(context // 2))[:POOLED]
        ]
        for run in runs
    ]
    trials = iter(pool.trials([window for own in windows for window in own]))
    return [_pick([next(trials) for _ in own]) for own in windows]


def _pick(trials: Sequence[Trial | None]) -> Mode | None:
    """The best mode, unless it has 20 times its usual error and no use. One window may just hold a collision."""
    if not (choice := choose(trials)):
        return None
    useless = choice.error > (0.7 if len(trials) == POOLED else 2) * choice.last_value
    return None if useless and choice.excess > 3 else choice.mode


def _linear(run: Window, settings: Settings) -> tuple[Floats, Floats]:
    """The fallback's forecast, after it has been through the run as it would have in the daemon."""
    window = settings.window
    forecaster = Forecaster(len(run.nodes), run.features, window.horizon)
    start = 0
    for end in reversed(range(len(run), 0, -max(window.stride, len(run) // 500))):
        forecaster.observe(run.values[start:end])
        bands, start = forecaster.forecast(run.values[max(end - window.context, 0) : end], None, None), end
    return bands
