"""The command: each case on a fresh broker, under a timeout, with its logs and figures kept."""

import json
import signal
import traceback
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp
from time import monotonic

from benchmarks.faults import data, delivery, group, modes
from benchmarks.faults.broker import Broker, broker
from benchmarks.faults.handover import handover
from benchmarks.faults.scaling import scaling
from benchmarks.faults.soak import soak
from msgode.daemon.compute import one_thread

CASES: dict[str, Callable[[Broker, Path, int], delivery.Figures]] = {
    case.__name__.replace("_", "-"): case
    for case in (
        delivery.early_commit,
        data.bad_records,
        delivery.kills_at_each_step,
        delivery.failing_sends,
        delivery.broker_away,
        group.rebalances,
        group.zombies,
        data.bad_values,
        data.bad_times,
        modes.dying_trainers,
        modes.diverging_training,
        modes.bad_modes,
        modes.cold_starts,
        delivery.offsets_gone,
        data.floods,
        delivery.endings,
        modes.full_disk,
        modes.twins,
        modes.training_apart,
        group.random_kills,
        handover,
        scaling,
        soak,
    )
}
TIMEOUT_SECONDS = 2700


def _expire(*_: object) -> None:
    raise TimeoutError(f"the case took more than {TIMEOUT_SECONDS} s")


def main() -> int:
    parser = ArgumentParser(prog="python -m benchmarks.faults", description="Inject faults and check the promise.")
    parser.add_argument("out", type=Path, metavar="OUT", help="a folder for each case's logs")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGALRM, _expire)
    failed = 0
    for name in arguments.cases:
        folder, begun = Path(mkdtemp(prefix=f"{name}-", dir=arguments.out.resolve())), monotonic()
        signal.alarm(TIMEOUT_SECONDS)
        try:
            with one_thread(), broker() as own:
                verdict = f"passed {json.dumps(CASES[name](own, folder, arguments.seed))}"
        except Exception as error:
            traceback.print_exc(-3)
            verdict, failed = f"FAILED: {str(error)[:600]}", failed + 1
        print(f"{name} ({monotonic() - begun:.0f} s) {verdict}", flush=True)
    return int(failed > 0)
