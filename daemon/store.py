"""Modes on disk: one file per version, never rewritten.

A file is one line, `msgode-mode <format> <SHA-256 of the rest>`, and then a safetensors archive. The archive's
`header` holds JSON, in which each array is replaced by the name of its tensor.
"""

import hashlib
import logging
import os
import re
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


class Store:
    """The modes in a state folder."""

    def __init__(self, state_dir: str | Path) -> None:
        self.folder = Path(state_dir) / "modes"

    def load(self) -> Pool:
        """The newest version of each mode. A file that cannot be used is reported and left as it is."""
        modes = []
        for path in sorted(self.folder.glob("*.mode")):
            try:
                modes.append(deserialise(path.read_bytes()))
            except (UnusableModeError, OSError) as error:
                log.error("skipped %s: %s", path, error)
        return Pool(sorted(modes, key=lambda mode: mode.version))

    def prepare(self) -> None:
        """Fail now, not after training, if the folder cannot be made."""
        self.folder.mkdir(parents=True, exist_ok=True)

    def save(self, mode: Mode) -> None:
        """The file appears whole or not at all, even if the power fails."""
        if not re.fullmatch(r"m-[0-9a-f]+", mode.id):
            raise UnusableModeError(f"{mode.id!r} is not a mode id")
        self.prepare()
        data = serialise(mode)
        # With its hash in the name, a file can replace only itself.
        name = f"{mode.id}.v{mode.version}.{hashlib.sha256(data).hexdigest()[:8]}.mode"
        draft = self.folder / f".{mode.id}.{os.getpid()}.draft"
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.folder / name)
        finally:
            draft.unlink(missing_ok=True)
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
