"""`msgode modes`: a user's changes to the pool. Each is a new file in the store, where a running daemon finds it."""

from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace

from msgode.daemon.compute import one_thread
from msgode.daemon.listing import describe_modes
from msgode.daemon.offline import check_name
from msgode.daemon.packing import UnusableModeError, deserialise, serialise
from msgode.daemon.settings import Settings
from msgode.daemon.store import Store, write_whole
from msgode.model.forgetting import measure
from msgode.model.mode import Mode
from msgode.model.pool import Pool
from msgode.model.refinement import AS_GOOD, absorb, as_general
from msgode.model.soundness import sound
from msgode.streams.records import InputError

MAX_IMPORT_BYTES = 256 << 20


def list_modes(arguments: Namespace, settings: Settings) -> None:
    store = Store(settings.state_dir)
    pool = store.load()
    if arguments.json:
        with one_thread():
            print(describe_modes(pool, measure(pool)).decode())
        return
    modes = _removed(store) if arguments.removed else list(pool)
    if not modes:
        print(f"There are no {'removed ' * arguments.removed}modes in {store.folder}.")
        return
    rows: list[tuple[str, ...]] = [
        ("id", "version", "nodes", "features", "step", "frames", "error", "last value's", "name")
    ]
    for mode in modes:
        data, errors = mode.parameters.data, (f"{mode.errors[name]:.3g}" for name in ("network", "last_value"))
        shape = len(data.nodes) if data.nodes else "any", mode.parameters.backbone.features, f"{data.step:.4g} s"
        rows.append(tuple(map(str, (mode.id, mode.version, *shape, mode.frames, *errors, mode.name or ""))))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def rename(arguments: Namespace, settings: Settings) -> None:
    with (store := Store(settings.state_dir)).locked():
        pool = store.load()
        mode = store.add(_named(_find(arguments.mode, pool), arguments.name, pool))
    print(f"{mode.id} is now called {mode.name!r}.")


def merge(arguments: Namespace, settings: Settings) -> None:
    with (store := Store(settings.state_dir)).locked(), one_thread():
        pool, lines = store.load(), []
        keeper = _find(arguments.mode, pool)
        for twin in dict.fromkeys(_find(name, pool) for name in arguments.others):
            if twin.id == keeper.id:
                raise InputError(f"{_title(twin)} cannot be merged into itself")
            if not as_general(keeper, twin):
                raise InputError(
                    f"{_title(keeper)} cannot take the place of {_title(twin)}: their nodes or steps differ"
                )
            keeper, errors = absorb(replace(keeper, name=keeper.name or twin.name), twin)
            lines.append(
                f"Merged {_title(twin)} into {_title(keeper)}. "
                f"The error on its probes was {errors[twin.id]:.3g} and is now {errors[keeper.id]:.3g}."
            )
            if errors[keeper.id] > AS_GOOD * errors[twin.id]:
                lines.append(
                    f"That is worse, so its regime may be learned again. To undo: msgode modes restore {twin.id}"
                )
        store.add(keeper)
    print(*lines, sep="\n")


def delete(arguments: Namespace, settings: Settings) -> None:
    with (store := Store(settings.state_dir)).locked():
        store.delete(mode := _find(arguments.mode, store.load()))
    print(f"Deleted {_title(mode)}. To undo: msgode modes restore {mode.id}")


def restore(arguments: Namespace, settings: Settings) -> None:
    with (store := Store(settings.state_dir)).locked():
        mode = _find(arguments.mode, _removed(store), "removed mode")
        freed = {mode.id, *mode.absorbed}
        for keeper in [keeper for keeper in store.every() if mode.id in keeper.absorbed]:
            store.save(_unmerged(keeper, freed, store))
        if mode.name and any(other.name == mode.name and other.id != mode.id for other in store.load()):
            print(f"Another mode is called {mode.name!r} now, so this one has no name.")
            mode = store.add(replace(mode, name=None))
        store.restore(mode.id)
    print(f"Restored {_title(mode)}.")


def export(arguments: Namespace, settings: Settings) -> None:
    mode = _find(arguments.mode, Store(settings.state_dir).load())
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    if arguments.out.exists() and not arguments.out.is_file():
        raise InputError(f"--out {arguments.out} is not a file")
    write_whole(arguments.out, serialise(mode))
    print(f"Wrote {_title(mode)} to {arguments.out}.")


def import_mode(arguments: Namespace, settings: Settings) -> None:
    with arguments.file.open("rb") as file:
        data = file.read(MAX_IMPORT_BYTES + 1)
    store = Store(settings.state_dir)
    try:
        if len(data) > MAX_IMPORT_BYTES:
            raise UnusableModeError(f"a mode may have at most {MAX_IMPORT_BYTES >> 20} MiB")
        with one_thread():
            if not sound(mode := deserialise(data)):
                raise UnusableModeError("it cannot forecast its own probes")
        store.prepare()
        with store.locked():
            pool = store.load()
            if keeper := next((keeper for keeper in store.every() if mode.id in keeper.absorbed), None):
                raise UnusableModeError(
                    f"it was merged into {keeper.id} here; first run msgode modes restore {mode.id}"
                )
            # A mode that it absorbed elsewhere may be in use here.
            old = pool.get(mode.id)
            absorbed = {*(old.absorbed if old else ()), *(id for id in mode.absorbed if not pool.get(id))}
            mode = replace(mode, absorbed=tuple(sorted(absorbed)))
            name = arguments.name or mode.name or (old and old.name)
            mode = _named(mode, name, pool, "; give --name") if name else mode
            if not old or serialise(replace(old, version=mode.version)) != serialise(mode):
                store.add(mode)
    except UnusableModeError as error:
        raise InputError(f"{arguments.file} cannot be imported: {error}") from None
    print(f"Imported {_title(mode)}.")


def _unmerged(keeper: Mode, freed: set[str], store: Store) -> Mode:
    """The keeper's next version. If its mask has not changed since the merger, it is as it was before."""
    absorbed = tuple(id for id in keeper.absorbed if id not in freed)
    same = keeper.parameters.mask, absorbed
    before = next((old for old in store.versions(keeper.id) if (old.parameters.mask, old.absorbed) == same), keeper)
    inherited = any(twin.name == keeper.name for twin in store.every() if twin.id in freed)
    name = None if inherited else keeper.name
    return replace(before, name=name, absorbed=absorbed, version=keeper.version + 1)


def _removed(store: Store) -> list[Mode]:
    pool = store.load()
    return [mode for mode in store.every() if not pool.get(mode.id)]


def _find(name: str, modes: Iterable[Mode], what: str = "mode") -> Mode:
    modes = list(modes)
    found = [mode for mode in modes if mode.id == name] or [mode for mode in modes if mode.name == name]
    if len(found) != 1:
        known = ", ".join(map(_title, (found or modes)[:10])) or "none"
        raise InputError(f"{'more than one' if found else 'no'} {what} is called {name!r}; there are: {known}")
    return found[0]


def _named(mode: Mode, name: str, pool: Pool, advice: str = "") -> Mode:
    check_name(name)
    if other := next((other for other in pool if other.id != mode.id and name in (other.id, other.name)), None):
        raise InputError(f"the name {name!r} belongs to {other.id}{advice}")
    return replace(mode, name=name)


def _title(mode: Mode) -> str:
    return f"{mode.id} ({mode.name})" if mode.name else mode.id
