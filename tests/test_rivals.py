"""What defines each rival, on two small regimes."""

from functools import partial

import numpy as np
import pytest
import torch

from benchmarks.continual import budgets
from benchmarks.continual.tasks import Observed, Task
from benchmarks.rivals import RIVALS, Bcmr, Ewc, FineTune, Gcl, Gem, Joint, Lwf, Replay, Sdp
from benchmarks.rivals.rehearsal import project
from msgode.model.dataset import Crops
from tests.systems import STEP, oscillators


def task(speed):
    def observed(runs):
        return Observed(runs, [[("a", "b", "")]] * len(runs), ("a", "b"), STEP)

    runs = np.stack([oscillators(speed, 24, seed, nodes=2) for seed in range(56)])
    return Task(f"speed {speed}", observed(runs[:40]), observed(runs[40:, :16]), runs[40:, 16:], np.ones((1, 2)), 1)


TASKS = [task(1), task(4)]


def trained(rival, setting, steps=50, tasks=TASKS):
    learner = rival(TASKS, setting, 0)
    for own in tasks:
        learner.learn(own, partial(budgets.steps, steps))
    return learner


def errors(learner):
    return [own.score(learner.forecast(own))["mse"] for own in TASKS]


@pytest.fixture(scope="module")
def fine_tuned():
    return errors(trained(FineTune, 0.02))


def test_fine_tuning_learns_the_new_system_and_forgets_the_old(fine_tuned):
    before = errors(trained(FineTune, 0.02, tasks=TASKS[:1]))
    assert fine_tuned[1] < 0.1 * before[1]
    assert fine_tuned[0] > 10 * before[0]


@pytest.mark.parametrize(
    ("rival", "setting"), [(Joint, 0.02), (Replay, 0.5), (Bcmr, 0.02), (Sdp, 10), (Gem, 0.3), (Ewc, 1000), (Gcl, 5)]
)
def test_a_rival_remembers_more_than_fine_tuning(rival, setting, fine_tuned):
    assert errors(trained(rival, setting))[0] < 0.75 * fine_tuned[0]


@pytest.mark.parametrize("rival", RIVALS.values())
def test_a_rival_s_forecast_does_not_depend_on_the_future(rival):
    learner = trained(rival, rival.CHOICES[0], steps=2)
    blind = Task(**{**vars(TASKS[0]), "future": TASKS[0].future * np.nan})
    state = learner.noise.get_state()
    forecast = learner.forecast(TASKS[0])
    learner.noise.set_state(state)
    assert np.array_equal(learner.forecast(blind), forecast)


def test_joint_training_waits_for_all_the_data():
    assert torch.equal(trained(Joint, 0.02, tasks=TASKS[:1]).learned, Joint(TASKS, 0.02, 0).learned)


def test_ewc_holds_the_important_weights_hardest():
    learner = trained(Ewc, 1000, tasks=TASKS[:1])
    [(weights, fisher)] = learner.anchors
    assert learner.penalty() == 0
    learner.learn(TASKS[1], partial(budgets.steps, 50))
    moved = (learner.learned - weights).detach().abs()
    assert learner.anchors[0][1] is fisher
    assert moved[fisher > fisher.quantile(0.95)].mean() < 0.5 * moved[(fisher > 0) & (fisher < fisher.median())].mean()


def test_lwf_stays_near_its_old_forecasts_of_the_new_system():
    old = trained(Lwf, 0, tasks=TASKS[:1]).forecast(TASKS[1])
    free, held = (np.mean((trained(Lwf, weight).forecast(TASKS[1]) - old) ** 2) for weight in (0, 10))
    assert held < 0.3 * free


def test_no_step_of_gem_raises_the_memory_s_loss_to_first_order():
    slopes, conflicts = [], []

    class Watched(Gem):
        def direction(self, optimiser, crops, horizon):
            step = super().direction(optimiser, crops, horizon)
            if self.memories:
                slopes.append(float((self.limits @ -step).max() / (self.limits.norm() * step.norm())))
                conflicts.append(bool(self.limits @ self.gradient(self.objective(crops, horizon)) < 0))
            return step

    trained(Watched, 0, steps=20)
    assert any(conflicts)
    assert max(slopes) < 1e-5


def test_gem_s_projection_is_the_nearest_allowed_step():
    limits = torch.tensor([[1.0, 0, 0], [1, 1, 0]])
    assert project(torch.tensor([-1.0, 3, 2]), limits, 0).tolist() == pytest.approx([0, 3, 2], abs=1e-6)
    assert project(torch.tensor([1.0, 3, 2]), limits, 0.5).tolist() == [1, 3, 2]


def test_the_memory_is_bounded_balanced_and_only_drops_runs():
    learner = trained(Replay, 0.5, steps=1)
    [before], (first, second) = learner.remembered(1), learner.remembered(2)
    assert (len(before), len(first), len(second)) == (10, 5, 5)
    assert {id(run) for run in first} < {id(run) for run in before}


def test_bias_corrected_replay_trains_on_the_memory_alone():
    spoiled = task(4)
    spoiled.training.values[5:] = spoiled.training.values[5:][::-1].copy()
    assert torch.equal(trained(Bcmr, 0.02, 3).learned, trained(Bcmr, 0.02, 3, [TASKS[0], spoiled]).learned)
    assert not torch.equal(trained(Replay, 0.5, 3).learned, trained(Replay, 0.5, 3, [TASKS[0], spoiled]).learned)


def test_sdp_s_teacher_weighs_the_middle_past_most():
    learner = trained(Sdp, 10, steps=1, tasks=TASKS[:1])
    crops, echoes = Crops(learner.seen[0], 16), []
    base = learner.learned.detach().clone()
    learner.averages = base.clone(), base.clone()
    for pulse in [1] + [0] * 14:
        learner.learned.detach().copy_(base + 0.01 * pulse)
        learner.objective(crops, 2)
        echoes.append(float((learner.averages[1] - base).mean()))
    assert 0 < np.argmax(echoes) < 10
    assert 0 < learner.trust <= 1


def test_gcl_s_reservoir_keeps_early_and_late_windows_alike():
    learner = Gcl(TASKS, 5, 0)
    learner.offer(range(10_000))
    assert len(learner.memory) == learner.slots
    assert np.mean(learner.memory) == pytest.approx(5000, abs=1500)
