"""Continual learners without masks. Each takes its main setting, and has `learn` and `forecast`."""

from benchmarks.rivals.gcl import Gcl
from benchmarks.rivals.learner import FineTune, Joint, Learner
from benchmarks.rivals.penalties import Ewc, Lwf
from benchmarks.rivals.rehearsal import Bcmr, Gem, Replay, Sdp

RIVALS: dict[str, type[Learner]] = {
    "fine-tune": FineTune,
    "joint": Joint,
    "ewc": Ewc,
    "gem": Gem,
    "lwf": Lwf,
    "bcmr": Bcmr,
    "sdp": Sdp,
    "replay": Replay,
    "gcl": Gcl,
}
