"""A typed decoder for the JSON messages that are shaped like one example. It does in C what a walk does in Python."""

from collections.abc import Hashable
from operator import attrgetter
from typing import Any

import msgspec


class Mould:
    def __init__(self, message: dict[str, Any]) -> None:
        """Raises ValueError for a message that msgspec cannot make a type of, as when a key has a quote in it."""
        self.names: list[str] = []
        self._paths: list[str] = []
        self._types: dict[Hashable, type] = {}
        self._decode = msgspec.json.Decoder(self._type_of(message, "", "")).decode
        if len(self._paths) < 2:
            raise ValueError("there is too little in it")
        self._pick = attrgetter(*self._paths)

    def values(self, message: bytes) -> list[Any] | None:
        """One for each of `names`, or None if the message has any other fields or types."""
        try:
            return [*self._pick(self._decode(message))]
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None

    def _type_of(self, value: Any, name: str, path: str) -> Any:
        if type(value) not in (dict, list):
            self.names.append(name[1:])
            self._paths.append(path[1:])
            return int | float if type(value) in (int, float) else type(value)
        listed = type(value) is list
        items = [*enumerate(value)] if listed else [*value.items()]
        fields = [
            (f"f{at}", self._type_of(own, f"{name}.{key}", f"{path}.f{at}")) for at, (key, own) in enumerate(items)
        ]
        keys = {f"f{at}": str(key) for at, (key, _) in enumerate(items)}
        if (shape := (listed, *keys.values(), *fields)) not in self._types:
            self._types[shape] = msgspec.defstruct(
                "Message", fields, rename=keys, array_like=listed, forbid_unknown_fields=True, gc=False
            )
        return self._types[shape]
