"""Modes on disk: one file per version. Files are only ever added, so two folders agree once each has the other's.

A version is `<id>.v<version>.<hash>.mode`. Of two with one number, the later name counts. An empty file
`<id>.<n>.deleted` hides a mode until there is an `<id>.<n>.restored`.
"""

import fcntl
import hashlib
import logging
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from msgode.daemon.packing import MODE_ID, UnusableModeError, check_id, deserialise, serialise
from msgode.model.mode import Mode
from msgode.model.pool import Pool

log = logging.getLogger(__name__)

MARKER = re.compile(rf"({MODE_ID})\.(\d{{1,9}})\.(deleted|restored)")


def write_whole(path: Path, data: bytes) -> None:
    """The file appears whole or not at all, even if the power fails."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    with _opened(path.parent) as folder:
        os.fsync(folder)


@contextmanager
def locked(folder: Path, *, wait: bool) -> Iterator[bool]:
    """Gives whether no other process holds the folder's lock. The system releases it when its holder dies."""
    with ExitStack() as stack:
        held = True
        try:
            fcntl.flock(stack.enter_context(_opened(folder)), fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError as error:
            # After any other error, there is no folder yet or its file system has no locks.
            held = not isinstance(error, BlockingIOError)
        yield held


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Store:
    """The modes in a state folder, which commands may change while a daemon uses it."""

    def __init__(self, state_dir: str | Path) -> None:
        self.folder = Path(state_dir) / "modes"
        self.refused = 0
        self._names: set[str] = set()
        """The files that have been looked at."""
        self._newest: dict[str, tuple[str, Mode]] = {}
        """By id, with its file's proper name."""

    def load(self) -> Pool:
        """The newest version of each mode. A file that cannot be used is reported and left as it is."""
        modes = Pool(self.every())
        deleted = {id for id, _ in _deletions(self._names)}
        return Pool(mode for mode in modes if mode.id not in deleted)

    def every(self) -> list[Mode]:
        """Those too that were deleted or merged away. An older version is read only if no newer can be used."""
        listing = self._listing()
        for name in sorted(listing - self._names, key=rank, reverse=True):
            if name.endswith(".mode") and not self._outranked(name):
                try:
                    data = (self.folder / name).read_bytes()
                    self._keep(self._examined(data), data)
                except (UnusableModeError, OSError) as error:
                    self.refuse(self.folder / name, error)
        self._names = listing
        return [self._newest[id][1] for id in sorted(self._newest)]

    def versions(self, id: str) -> Iterator[Mode]:
        """A mode's usable versions, the newest first."""
        for path in sorted(self.folder.glob(f"{id}.v*.mode"), key=lambda path: rank(path.name), reverse=True):
            with suppress(UnusableModeError):
                yield deserialise(path.read_bytes())

    def changed(self) -> bool:
        """Whether another `load` would find something new."""
        with suppress(OSError):
            return self._listing() != self._names
        return False

    @contextmanager
    def locked(self, *, wait: bool = True) -> Iterator[bool]:
        """Keeps other processes from changing a mode between a `load` and an `add`. Gives whether that succeeded."""
        with locked(self.folder, wait=wait) as held:
            yield held

    def prepare(self) -> None:
        """Fail now, not after training, if the folder cannot be made."""
        self.folder.mkdir(parents=True, exist_ok=True)

    def add(self, mode: Mode) -> Mode:
        """Save `mode` as the version in use, even if its id has a later one or was deleted. Returns it as saved."""
        versions = [rank(name)[0] for name in self._listing() if name.startswith(f"{mode.id}.")]
        if mode.version <= max(versions, default=0):
            mode = replace(mode, version=max(versions) + 1)
        self.save(mode)
        self.restore(mode.id)
        return mode

    def save(self, mode: Mode) -> None:
        """Write one version, as it is."""
        check_id(mode)
        data = serialise(mode)
        self._write(name := _name_of(mode, data), data)
        self._names.add(name)
        self._keep(mode, data)

    def delete(self, mode: Mode) -> None:
        numbers = [int(own[2]) for own in map(MARKER.fullmatch, self._listing()) if own and own[1] == mode.id]
        self._write(f"{mode.id}.{max(numbers, default=0) + 1}.deleted", b"")

    def restore(self, id: str) -> None:
        for deleted, number in _deletions(self._listing()):
            if deleted == id:
                self._write(f"{id}.{number}.restored", b"")

    def refuse(self, what: object, why: object) -> None:
        self.refused += 1
        log.error("skipped %s: %s", what, why)

    def _examined(self, data: bytes) -> Mode:
        return deserialise(data)

    def _write(self, name: str, data: bytes) -> None:
        self.prepare()
        write_whole(self.folder / name, data)

    def _listing(self) -> set[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return {name for name in os.listdir(self.folder) if name.endswith(".mode") or MARKER.fullmatch(name)}  # noqa: PTH208
        return set()

    def _outranked(self, name: str) -> bool:
        known = self._newest.get(name.partition(".")[0])
        return bool(known and rank(name)[0] and rank(name) <= rank(known[0]))

    def _keep(self, mode: Mode, data: bytes) -> str:
        if not self._outranked(name := _name_of(mode, data)):
            self._newest[mode.id] = name, mode
        return name


def rank(name: str) -> tuple[int, str]:
    """The version is 0 for a file that is named otherwise, such as an export that was copied in."""
    return int(found[1]) if (found := re.match(rf"{MODE_ID}\.v(\d{{1,18}})\.", name)) else 0, name


def _name_of(mode: Mode, data: bytes) -> str:
    """With its hash in the name, a file can replace only itself."""
    return f"{mode.id}.v{mode.version}.{hashlib.sha256(data).hexdigest()[:8]}.mode"


def _deletions(names: set[str]) -> list[tuple[str, str]]:
    """The ids and numbers of those that have not been undone."""
    markers = [own for own in map(MARKER.fullmatch, names) if own]
    return [(own[1], own[2]) for own in markers if f"{own[1]}.{own[2]}.restored" not in names]
