"""Whether unlabelled runs deserve a mode of their own. A threshold cannot tell, so a challenger has to win."""

from collections.abc import Sequence
from dataclasses import replace

from msgode.model.dataset import split
from msgode.model.familiarity import at_home, spread
from msgode.model.learning import checks, learn, next_version
from msgode.model.mode import Mode
from msgode.model.pool import Pool
from msgode.model.refinement import no_worse_on_probes, widened
from msgode.model.scaler import fit_scaler
from msgode.model.scoring import Exam
from msgode.model.training import Progress, Recipe
from msgode.model.verdict import Verdict
from msgode.model.window import Window

# A challenger's held-out error must be below these shares of the trivial forecasts' and of a known mode's.
OVER_TRIVIAL = 0.9
OVER_KNOWN = 0.55
# One that wins only on the nearest leads may have this share of the trivial forecasts' error over all of them.
TOLERABLE = 1.4
# A mode is kin to the data if its excess error there and the gap to its profile add up to less than this. Otherwise
# the data is another regime, however well the mask forecasts it: free flight is hard to beat wherever forces are weak.
KIN = 4.5


def challenge(
    runs: Sequence[Window],
    pool: Pool,
    recipe: Recipe,
    device: str = "cpu",
    progress: Progress | None = None,
    trained: Mode | None = None,
) -> Verdict:
    """Trains only if no known mode is at home in `runs`, and none was `trained` on them. Raises TooLittleDataError."""
    scale = fit_scaler(runs, per_node=len({run.nodes for run in runs}) == 1).scale
    _, later = (Exam(checks(part, recipe), scale) for part in split(runs))
    whole = Exam(checks(runs, recipe), scale)
    if not whole.error(whole.last_value):
        return Verdict("the values never change")

    rivals = [mode for mode in pool if all(map(mode.fits, runs))]
    oddness = {mode: whole.oddness(mode) for mode in rivals}
    kin = [mode for mode, (error, gap) in oddness.items() if abs(error) * spread(mode) + gap < KIN]
    kin.sort(key=lambda mode: whole.error(whole.misses(mode)))
    if kin and at_home(*oddness[kin[0]]):
        errors = {kin[0].id: whole.error(whole.misses(kin[0])), "last_value": whole.error(whole.last_value)}
        return Verdict("a known mode has its usual error here", errors, known=kin[0].id, failed=False)
    if len(pool) >= recipe.max_modes:
        return Verdict(f"the pool is full at {len(pool)} modes, and none is deleted to make room")

    mode = trained or learn(runs, pool, recipe, device, progress)
    errors = {
        "network": later.error(later.misses(mode)),
        "last_value": later.error(later.last_value),
        "mean": later.error(later.mean(mode)),
    }
    if rivals:
        errors["best_known"] = min(later.error(later.misses(rival)) for rival in rivals)
    for rival in kin:
        if not errors["network"] < OVER_KNOWN * later.error(later.misses(rival)) and _useful(rival, later, mode):
            return Verdict("it is not clearly better than a known mode", errors, widened(rival, whole), known=rival.id)
    if not _useful(mode, later, mode):
        return Verdict("it is not clearly better than the last value and the mean", errors)
    if kin and no_worse_on_probes(mode, kin[0]):
        version = next_version(kin[0], replace(mode, frames=kin[0].frames + mode.frames))
        reason = "it is better on new data, and no worse on the mode's own probes"
        return Verdict(reason, errors, widened(version, Exam(version.probes, version.probe_scale)), failed=False)
    reason = "it beat the last value and the mean, and no known mode serves here"
    return Verdict(reason, errors, mode, failed=False, new=True)


def _useful(mode: Mode, exam: Exam, fitted: Mode) -> bool:
    """Chaos is lost after a few frames, so it is enough to win on the nearest leads. `fitted` knows the mean."""
    guesses = exam.misses(mode), exam.last_value, exam.mean(fitted)

    def share(leads: int) -> float:
        own, *trivial = (exam.error(misses[:, :leads]) for misses in guesses)
        return own / (min(trivial) + 1e-300)

    leads = guesses[0].shape[1]
    return share(leads) < OVER_TRIVIAL or (share(leads) < TOLERABLE and share(max(leads // 5, 1)) < OVER_TRIVIAL)
