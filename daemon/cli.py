"""The command lines. Heavy modules load only after the arguments and the settings have passed."""

import gc
import json
import logging
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from msgode.daemon.settings import Settings, load_settings
from msgode.daemon.stopping import stop_flag
from msgode.streams.records import InputError

SIMULATOR_FLAGS = {
    "runs": "runs per stream and system",
    "frames": "frames per run",
    "streams": "streams at once",
    "particles": "particles per system",
    "observed": "the chance that a node is seen in a frame",
    "rate": "frames per second and stream sent to Kafka; 0 is no limit",
    "seed": "the random seed",
}
_RECORDING = "a recording: messages, one on each line, a table (CSV, TSV or Parquet), or a folder of either"
_MODULES = {"simulate": "sending", "check": "check", "modes": "curation"}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def daemon_main(argv: Sequence[str] | None = None) -> int:
    stop = stop_flag()
    parser = _Parser(prog="msgode-daemon", description="Forecast streams and learn their modes, until stopped.")
    _add_common(parser, config_required=True)
    arguments = parser.parse_args(argv)

    def run(settings: Settings) -> None:
        from msgode.daemon import launch

        launch.run(settings, stop)

    return _guarded(parser.prog, arguments, run, "%(asctime)s %(levelname)s %(message)s")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    arguments.set += getattr(arguments, "more", None) or []
    if arguments.command == "simulate":
        given = {flag: getattr(arguments, flag) for flag in SIMULATOR_FLAGS if getattr(arguments, flag) is not None}
        if arguments.systems:
            given["systems"] = json.dumps(
                [name for word in arguments.systems for name in word.split(",")], ensure_ascii=False
            )
        arguments.set += [f"simulator.{flag}={value}" for flag, value in given.items()]

    def run(settings: Settings) -> int | None:
        module = import_module(f"msgode.daemon.{_MODULES.get(arguments.command, 'commands')}")
        status: int | None = getattr(module, arguments.function)(arguments, settings)
        return status

    try:
        return _guarded("msgode", arguments, run, "msgode: %(message)s")
    except KeyboardInterrupt:
        return 130


def _guarded(program: str, arguments: Namespace, run: Callable[[Settings], int | None], log_format: str) -> int:
    logging.basicConfig(level=logging.WARNING, format=log_format)
    for handler in logging.getLogger().handlers:
        handler.addFilter(_one_line)
    logging.getLogger("msgode").setLevel(logging.INFO)
    # The client logs every retry of every connection. What matters of that is said once, by our own code.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    # Records hold no cycles, and at the default threshold the collector takes a tenth of the time looking for some.
    gc.set_threshold(100_000)
    # Once glibc has seen so large a block freed, it keeps smaller ones for reuse and does not map each one anew.
    bytes(30 << 20)
    try:
        return run(load_settings(arguments.config, arguments.set)) or 0
    except (InputError, OSError) as error:
        print(f"{program}: {_printable(' '.join(str(error).split()))}", file=sys.stderr)
        return 2


def _one_line(record: logging.LogRecord) -> bool:
    """Text from a topic must not forge a line of the log, or steer a terminal."""
    record.msg, record.args = _printable(record.getMessage()), None
    return True


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _add_common(parser: ArgumentParser, *, config_required: bool = False) -> None:
    parser.add_argument("--config", metavar="FILE", required=config_required, help="the settings, in YAML")
    parser.add_argument("--set", metavar="KEY.PATH=VALUE", action="append", default=[], help="change one setting")


def _parser() -> ArgumentParser:
    parser = _Parser(prog="msgode", description="Work with recordings, simulations and modes.")
    parser.add_argument("--version", action="version", version=version("msgode"))
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, help: str, *, reads: bool = True) -> ArgumentParser:
        own = commands.add_parser(name, help=help, description=help)
        own.set_defaults(function=name)
        if reads:
            own.add_argument("file", type=Path, metavar="FILE", help=_RECORDING)
        _add_common(own)
        return own

    replay = command("replay", "Run a recording through the daemon's engine, and report its errors.")
    replay.add_argument("--out", type=Path, metavar="DIR", required=True, help="where to write the results")
    replay.add_argument("--save", action="store_true", help="add the modes that it learns to state_dir")
    replay.add_argument("--plot", type=Path, metavar="FILE.png", help="draw the first stream")

    learn = command("learn", "Train one named mode from a recording of one regime, and add it to state_dir.")
    learn.add_argument("--name", required=True, help="a name that is taken gives that mode a new version")

    predict = command("predict", "Forecast from the end of each run, with the modes in state_dir.")
    predict.add_argument("--out", type=Path, metavar="FILE", required=True, help="the forecasts, as JSON Lines")

    simulate = command("simulate", "Send simulated systems, or a recording, to Kafka or a file.", reads=False)
    target = simulate.add_mutually_exclusive_group()
    target.add_argument("--out", type=Path, metavar="FILE", help="write one pass as JSON Lines")
    target.add_argument("--topic", help="the Kafka topic; the first observations topic by default")
    systems = "S1 to S10 (springs), C1 to C4 (charges), EGFR, EGFR1, EGFR2, Ran, Ran1, Ran2 (cells), or an SBML file"
    simulate.add_argument("--systems", nargs="+", metavar="NAME", help=systems)
    for flag, help in SIMULATOR_FLAGS.items():
        simulate.add_argument(f"--{flag}", metavar="N", help=help)
    simulate.add_argument("--once", action="store_true", help="stop sending to Kafka after one pass")
    simulate.add_argument("--recording", type=Path, metavar="FILE", help="send this recording instead")
    simulate.add_argument("--speed", type=float, default=1.0, help="times the recording's own pace; 0 is no limit")

    check = command("check", "Try the settings on a sample of the source, and change nothing.", reads=False)
    check.add_argument("file", type=Path, nargs="?", metavar="FILE", help=f"in place of the source, {_RECORDING}")
    check.add_argument("--records", type=int, default=50_000, metavar="N", help="the most to sample")
    check.add_argument("--seconds", type=float, default=10, metavar="N", help="the longest to wait for Kafka's records")
    _add_modes(commands.add_parser("modes", help="List and change the modes in state_dir, also under a daemon."))
    return parser


def _add_modes(parser: ArgumentParser) -> None:
    _add_common(parser)
    actions = parser.add_subparsers(dest="action", required=True)

    def action(name: str, help: str, function: str = "", mode: str = "") -> ArgumentParser:
        own = actions.add_parser(name, help=help, description=help)
        own.set_defaults(function=function or name)
        if mode:
            own.add_argument("mode", metavar=mode, help="a mode's id or name")
        # Plain defaults here would erase the same options given before the action.
        own.add_argument("--config", metavar="FILE", default=SUPPRESS, help="the settings, in YAML")
        own.add_argument("--set", metavar="KEY.PATH=VALUE", dest="more", action="append", help="change one setting")
        return own

    listing = action("list", "Show the pool.", "list_modes").add_mutually_exclusive_group()
    listing.add_argument("--json", action="store_true", help="as /modes serves it")
    listing.add_argument("--removed", action="store_true", help="show the modes that can be restored")
    action("rename", "Name a mode.", mode="MODE").add_argument("name", metavar="NAME")
    merge = action("merge", "Let the first mode take the others' place.", mode="KEEPER")
    merge.add_argument("others", nargs="+", metavar="MODE", help="those that go")
    action("delete", "Take a mode out of the pool. Its files stay.", mode="MODE")
    action("restore", "Undo a mode's deletion or merger.", mode="MODE")
    export = action("export", "Write a mode to one file.", mode="MODE")
    export.add_argument("--out", type=Path, metavar="FILE", required=True, help="the file to write")
    importing = action("import", "Add an exported mode.", "import_mode")
    importing.add_argument("file", type=Path, metavar="FILE")
    importing.add_argument("--name", help="in place of its own")
