"""Values that hold arrays, as bytes. Nothing is pickled.

They are a safetensors archive, whose tensor `header` holds JSON in which each array is replaced by its tensor's name.
A mode has one line before that: `msgode-mode <format> <SHA-256 of the rest>`.
"""

import hashlib
import re
from typing import Any, TypeVar

import msgspec
import numpy as np
import safetensors.numpy

from msgode.model.mode import Mode

FORMAT = 2
MODE_ID = "m-[0-9a-f]{1,64}"
_MAGIC = b"msgode-mode"
_T = TypeVar("_T")


class UnusableModeError(ValueError):
    pass


class _Header(msgspec.Struct):
    fingerprint: str
    mode: Mode


def pack(value: object) -> bytes:
    tensors: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> str:
        name = str(len(tensors))
        tensors[name] = np.ascontiguousarray(array)
        return name

    header = msgspec.json.encode(value, enc_hook=set_aside)
    return safetensors.numpy.save(tensors | {"header": np.frombuffer(header, np.uint8)})


def unpack(archive: bytes, kind: type[_T]) -> _T:
    """Raises ValueError."""
    try:
        tensors = safetensors.numpy.load(archive)

        def bring_back(_: Any, name: str) -> Any:
            return tensors[name]

        return msgspec.json.decode(tensors["header"].tobytes(), type=kind, dec_hook=bring_back)
    except (safetensors.SafetensorError, msgspec.DecodeError, KeyError, RecursionError) as error:
        raise ValueError(str(error)) from None


def serialise(mode: Mode) -> bytes:
    archive = pack(_Header(mode.parameters.backbone.fingerprint, mode))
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
        header = unpack(archive, _Header)
    except ValueError as error:
        raise UnusableModeError(f"its contents are not those of a mode: {error}") from None
    check_id(header.mode)
    backbone, bits = header.mode.parameters.backbone, 8 * len(header.mode.parameters.mask)
    # Sizes come first, since a fingerprint takes memory by the backbone's size.
    sized = (
        min(backbone.strands, *map(min, backbone.layers().values())) > 0 and backbone.size * backbone.strands <= bits
    )
    if not sized or header.fingerprint != backbone.fingerprint:
        raise UnusableModeError("its mask belongs to another backbone")
    return header.mode


def check_id(mode: Mode) -> None:
    """An id becomes a file's name and a metric's label."""
    if not re.fullmatch(MODE_ID, mode.id):
        raise UnusableModeError(f"{mode.id!r:.80} is not a mode id")
