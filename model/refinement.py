"""Changes to known modes: better versions, and the merging of twins."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from msgode.model.calibration import widen
from msgode.model.dataset import split
from msgode.model.familiarity import at_home
from msgode.model.learning import checks, learn, next_version
from msgode.model.mode import Mode
from msgode.model.pool import Pool
from msgode.model.scoring import Exam
from msgode.model.training import Progress, Recipe, train
from msgode.model.verdict import Verdict
from msgode.model.window import Window

# A mode stands in for another if its error on that one's probes is within this factor. Probes are few, so it need
# only be at home in them with this much slack.
AS_GOOD, SLACK = 1.25, 2.0
# One collision that neither version foresees can make up the whole of the probes' plain mean square.
SQUARES_SLACK = 1.05


def refine(
    mode: Mode,
    earlier: Sequence[Window],
    fresh: Sequence[Window],
    recipe: Recipe,
    device: str = "cpu",
    progress: Progress | None = None,
) -> Verdict:
    """Train on from the mode's mask, and judge the result on frames that neither version was trained on.

    `earlier` runs are those that the mode has been trained on. Raises TooLittleDataError.
    """
    runs = [*earlier, *fresh]
    new = learn(runs, Pool(), recipe, device, progress, partial(train, start=mode.parameters))
    later = Exam(checks(split(runs)[1], recipe), mode.scaler.scale)
    errors = {
        "network": later.error(later.misses(new)),
        "previous": later.error(later.misses(mode)),
        "last_value": later.error(later.last_value),
    }
    if not errors["network"] < errors["previous"]:
        reason = "it is no better than the mode's present version"
    elif not no_worse_on_probes(new, mode):
        reason = "it is worse on the mode's own probes"
    else:
        version = next_version(mode, replace(new, frames=mode.frames + sum(map(len, fresh))))
        if not earlier:
            version = widened(version, Exam(mode.probes, mode.probe_scale))
        return Verdict("it is better on new data, and no worse on the mode's own probes", errors, version)
    return Verdict(reason, errors, widened(mode, Exam(checks(fresh, recipe), mode.scaler.scale)), known=mode.id)


def widened(mode: Mode, exam: Exam) -> Mode:
    """The same mask, calibrated to be at home in the exam's windows too."""
    return replace(mode, calibration=widen(mode, exam.misses(mode), exam.motion(mode)))


def no_worse_on_probes(new: Mode, old: Mode) -> bool:
    if not as_general(new, old):
        return False
    exam = Exam(old.probes, old.probe_scale)
    after, before = exam.misses(new), exam.misses(old)
    return exam.error(after) <= exam.error(before) and old.error(after) <= SQUARES_SLACK * old.error(before)


def merger(mode: Mode, pool: Pool) -> Verdict | None:
    """Merge `mode` with a twin, if it has one. A mode that a user named is never the one to go."""
    for other in pool:
        for keeper, twin in (other, mode), (mode, other):
            if keeper.id == twin.id or twin.name or not as_general(keeper, twin):
                continue
            exam, errors = _compared(keeper, twin)
            if errors[keeper.id] <= AS_GOOD * errors[twin.id] and at_home(*exam.oddness(keeper), SLACK):
                merged = absorb(keeper, twin)[0]
                return Verdict("it forecasts the other mode's probes as well, with its usual error", errors, merged)
    return None


def absorb(keeper: Mode, twin: Mode) -> tuple[Mode, dict[str, float]]:
    """`keeper`, made at home where `twin` is, and both modes' errors there. It must be `as_general`."""
    exam, errors = _compared(keeper, twin)
    return replace(widened(keeper, exam), absorbed=(*keeper.absorbed, *twin.absorbed, twin.id)), errors


def _compared(keeper: Mode, twin: Mode) -> tuple[Exam, dict[str, float]]:
    exam = Exam(twin.probes, twin.probe_scale)
    return exam, {own.id: exam.error(exam.misses(own)) for own in (keeper, twin)}


def as_general(new: Mode, old: Mode) -> bool:
    """Whether `new` fits every stream that `old` does."""
    return new.parameters.data.nodes in (None, old.parameters.data.nodes) and new.fits(old.probes[0].past)
