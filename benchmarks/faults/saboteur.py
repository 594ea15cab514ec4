"""`msgode-daemon` with the defect that the environment's SABOTAGE names. The trainer process imports this too."""

import os
import signal
import time
from collections.abc import Callable
from typing import Any

from msgode.daemon.checkpoints import Checkpoints
from msgode.daemon.cli import daemon_main
from msgode.model import training
from msgode.streams.changelog import Changelog
from msgode.streams.consumer import KafkaSource
from msgode.streams.member import Member
from msgode.streams.producer import KafkaSink

_DOOMED_FROM = 400
_polled = 0


def _after(owner: type, name: str, action: Callable[..., object]) -> None:
    original = getattr(owner, name)

    def wrapped(self: Any, *arguments: Any, **options: Any) -> Any:
        result = original(self, *arguments, **options)
        action(self, result, *arguments)
        return result

    setattr(owner, name, wrapped)


def _count(_: object, records: list[object], *__: object) -> None:
    global _polled
    _polled += len(records)


def _die(when: object) -> None:
    if when and _polled > _DOOMED_FROM:
        os.kill(os.getpid(), signal.SIGKILL)


_after(KafkaSource, "poll", _count)
match os.environ.get("SABOTAGE"):
    case "early-commit":
        _after(KafkaSource, "poll", lambda source, *_: source.commit(source.position()))
        Checkpoints.advance = lambda *_: None
    case "die-after-poll":
        _after(KafkaSource, "poll", lambda _, records, *__: _die(records))
    case "die-after-send":
        _after(KafkaSink, "send", lambda _, __, outputs: _die(outputs))
    case "die-after-ack":
        _after(KafkaSink, "send", lambda sink, _, outputs: _die(outputs and sink.flush(5)))
    case "die-after-state":
        _after(Changelog, "write", lambda changelog, _, writings, __: _die(writings and changelog.flush(5)))
    case "die-after-commit":
        _after(Member, "commit", lambda _, future: _die(future and not time.sleep(0.3)))
    case "die-restoring":
        _after(Changelog, "restore", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    case "stall":
        signal.signal(signal.SIGUSR1, lambda *_: time.sleep(15))
    case "diverge":
        training.LEARNING_RATE = 1e30

if __name__ == "__main__":
    raise SystemExit(daemon_main())
