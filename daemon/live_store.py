"""The store as a daemon needs it: it trusts no mode, takes files from other replicas, and outlasts a full disk."""

import errno
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from msgode.daemon.packing import UnusableModeError, serialise
from msgode.daemon.store import MARKER, Store, locked
from msgode.model.mode import Mode
from msgode.model.soundness import sound
from msgode.streams.records import InputError

log = logging.getLogger(__name__)


@contextmanager
def occupied(state_dir: str, *, writable: bool) -> Iterator[None]:
    """Keep other daemons out of the state folder. With `writable`, fail now if it cannot be made."""
    store = Store(state_dir)
    try:
        store.prepare()
    except OSError as error:
        if writable and error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
    with locked(Path(state_dir), wait=False) as held:
        if not held:
            raise InputError(f"another daemon is using {state_dir}; give each its own state_dir")
        with store.locked(wait=False) as alone, suppress(OSError):
            for draft in store.folder.glob(".*.draft") if alone else ():
                draft.unlink()
        yield


class LiveStore(Store):
    def __init__(self, state_dir: str | Path) -> None:
        super().__init__(state_dir)
        self.unsaved: dict[str, bytes] = {}
        """Files that count as written, though the disk has refused them."""

    def files(self) -> dict[str, Callable[[], bytes]]:
        """All that another replica needs to have the same pool, as of the last `load`."""
        files: dict[str, Callable[[], bytes]] = {name: bytes for name in self._names if MARKER.fullmatch(name)}
        return files | {name: partial(serialise, mode) for name, mode in self._newest.values()}

    def accept(self, name: str, data: bytes) -> None:
        """Take another replica's file. Its name is only believed if it is a marker's."""
        if MARKER.fullmatch(name):
            data = b""
        elif self._outranked(name):
            return
        else:
            try:
                name = self._keep(self._examined(data), data)
            except UnusableModeError as error:
                self.refuse(f"{name!r:.120} from the modes topic", error)
                return
        # A damaged file of that name stays as it is, and the good copy is used from memory.
        if name not in self._listing():
            self._write(name, data)

    def retry(self) -> None:
        waiting, self.unsaved = self.unsaved, {}
        for name, data in waiting.items():
            self._write(name, data)

    def _examined(self, data: bytes) -> Mode:
        if not sound(mode := super()._examined(data)):
            raise UnusableModeError("it cannot forecast its own probes")
        return mode

    def _write(self, name: str, data: bytes) -> None:
        try:
            super()._write(name, data)
        except OSError as error:
            if not self.unsaved:
                log.error("%s is in use but not saved, which will be tried again: %s", name, error)
            self.unsaved[name] = data

    def _listing(self) -> set[str]:
        return super()._listing() | self.unsaved.keys()
