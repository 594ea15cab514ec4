"""Modes on disk: one file per version, never rewritten.

A file is one line, `msgode-mode <format> <SHA-256 of the rest>`, and then a safetensors archive. The archive's
`header` holds JSON, in which each array is replaced by the name of its tensor. An empty file `<id>.deleted` hides a
mode.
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
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy

from msgode.model.mode import Mode
from msgode.model.pool import Pool

log = logging.getLogger(__name__)

FORMAT = 2
_MAGIC = b"msgode-mode"
_ID = "m-[0-9a-f]{1,64}"


class UnusableModeError(ValueError):
    pass


class _Header(msgspec.Struct):
    fingerprint: str
    mode: Mode


def serialise(mode: Mode) -> bytes:
    tensors: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> str:
        name = str(len(tensors))
        tensors[name] = np.ascontiguousarray(array)
        return name

    header = msgspec.json.encode(_Header(mode.parameters.backbone.fingerprint, mode), enc_hook=set_aside)
    archive = safetensors.numpy.save(tensors | {"header": np.frombuffer(header, np.uint8)})
    return b"%s %d %s\n%s" % (_MAGIC, FORMAT, hashlib.sha256(archive).hexdigest().encode(), archive)


def deserialise(data: bytes) -> Mode:
    line, _, archive = data.partition(b"\n")
    if not (fields := re.fullmatch(_MAGIC + rb" (\d{1,6}) (\w+)", line)):
        raise UnusableModeError("it is not a mode file")
    if int(fields[1]) != FORMAT:
        raise UnusableModeError(f"it has format {int(fields[1])}, and this version reads format {FORMAT}")
    if hashlib.sha256(archive).hexdigest().encode() != fields[2]:
        raise UnusableModeError("it is damaged: its hash does not match")
    try:
        tensors = safetensors.numpy.load(archive)

        def bring_back(_: Any, name: str) -> Any:
            return tensors[name]

        header = msgspec.json.decode(tensors["header"].tobytes(), type=_Header, dec_hook=bring_back)
    except (safetensors.SafetensorError, msgspec.DecodeError, KeyError) as error:
        raise UnusableModeError(f"its contents are not those of a mode: {error}") from None
    if header.fingerprint != header.mode.parameters.backbone.fingerprint:
        raise UnusableModeError("its mask belongs to another backbone")
    return header.mode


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
        self._names: set[str] = set()
        """The files that have been looked at."""
        self._newest: dict[str, Mode] = {}

    def load(self) -> Pool:
        """The newest version of each mode. A file that cannot be used is reported and left as it is."""
        return Pool(mode for mode in self._read() if not self.is_deleted(mode.id))

    def every(self) -> list[Mode]:
        """Those too that were deleted or merged away."""
        self._read()
        return list(self._newest.values())

    def versions(self, id: str) -> Iterator[Mode]:
        """A mode's usable versions, the newest first."""
        for path in sorted(self.folder.glob(f"{id}.v*.mode"), key=lambda path: _version(path.name), reverse=True):
            with suppress(UnusableModeError):
                yield deserialise(path.read_bytes())

    def is_deleted(self, id: str) -> bool:
        """As of the last `load`."""
        return f"{id}.deleted" in self._names

    def changed(self) -> bool:
        """Whether another `load` would find something new."""
        with suppress(OSError):
            return self._listing() != self._names
        return False

    @contextmanager
    def locked(self, *, wait: bool = True) -> Iterator[bool]:
        """Keeps other processes from changing a mode between a `load` and an `add`. Gives whether that succeeded."""
        with ExitStack() as stack:
            held = True
            try:
                fcntl.flock(stack.enter_context(_opened(self.folder)), fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except OSError as error:
                # After any other error, there is no folder yet or its file system has no locks.
                held = not isinstance(error, BlockingIOError)
            yield held

    def prepare(self) -> None:
        """Fail now, not after training, if the folder cannot be made."""
        self.folder.mkdir(parents=True, exist_ok=True)

    def add(self, mode: Mode) -> Mode:
        """Save `mode` as the version in use, even if its id has a later one or was deleted. Returns it as saved."""
        versions = [_version(name) for name in self._listing() if name.startswith(f"{mode.id}.")]
        if mode.version <= max(versions, default=0):
            mode = replace(mode, version=max(versions) + 1)
        self.save(mode)
        self.restore(mode.id)
        return mode

    def save(self, mode: Mode) -> None:
        """Write one version, as it is."""
        if not re.fullmatch(_ID, mode.id):
            raise UnusableModeError(f"{mode.id!r:.80} is not a mode id")
        self.prepare()
        data = serialise(mode)
        # With its hash in the name, a file can replace only itself.
        name = f"{mode.id}.v{mode.version}.{hashlib.sha256(data).hexdigest()[:8]}.mode"
        write_whole(self.folder / name, data)
        self._names.add(name)
        self._keep(mode)

    def delete(self, mode: Mode) -> None:
        write_whole(self.folder / f"{mode.id}.deleted", b"")

    def restore(self, id: str) -> None:
        (self.folder / f"{id}.deleted").unlink(missing_ok=True)

    def _listing(self) -> set[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return {name for name in os.listdir(self.folder) if name.endswith((".mode", ".deleted"))}  # noqa: PTH208
        return set()

    def _read(self) -> Pool:
        """Each file is read once, and an older version only if no newer can be used."""
        listing = self._listing()
        for name in sorted(listing - self._names, key=lambda name: (_version(name), name), reverse=True):
            known = self._newest.get(name.partition(".")[0])
            if name.endswith(".mode") and not (known and 0 < _version(name) <= known.version):
                try:
                    self._keep(deserialise((self.folder / name).read_bytes()))
                except (UnusableModeError, OSError) as error:
                    log.error("skipped %s: %s", self.folder / name, error)
        self._names = listing
        return Pool(self._newest[id] for id in sorted(self._newest))

    def _keep(self, mode: Mode) -> None:
        if mode.id not in self._newest or mode.version >= self._newest[mode.id].version:
            self._newest[mode.id] = mode


def _version(name: str) -> int:
    """0 for a file that is named otherwise, such as an export that was copied in."""
    return int(found[1]) if (found := re.match(rf"{_ID}\.v(\d+)\.", name)) else 0
