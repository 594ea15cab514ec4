"""Every setting, with its default. This module stays light, so that a mistake is reported at once."""

import difflib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
import yaml
from msgspec import Meta, Struct

from msgode.streams.cluster import Cluster
from msgode.streams.framing import WARM_UP, Cadence
from msgode.streams.mapping import Input
from msgode.streams.records import MAX_STREAMS, InputError
from msgode.streams.simulator import Simulation


class _Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class _Endpoint(_Section, frozen=True):
    type: str
    path: str | None = None

    def __post_init__(self) -> None:
        if self.type == "file" and not self.path:
            raise ValueError("type file needs a path")


class SourceSettings(_Endpoint, frozen=True):
    type: Literal["simulator", "kafka", "file"] = "simulator"


class SinkSettings(_Endpoint, frozen=True):
    type: Literal["none", "kafka", "file"] = "none"


class WindowSettings(_Section, frozen=True):
    step: Annotated[float, Meta(ge=1e-9, le=1e9)] | Literal["auto"] = "auto"
    context: Annotated[int, Meta(ge=4, le=10_000)] = 50
    horizon: Annotated[int, Meta(ge=1, le=1_000)] = 20
    stride: Annotated[int, Meta(ge=1, le=10_000)] = 10

    @property
    def fixed_step(self) -> float | None:
        return None if self.step == "auto" else self.step

    @property
    def cadence(self) -> Cadence:
        return Cadence(self.fixed_step, self.context, min(self.context, WARM_UP), self.stride)


class TrainingSettings(_Section, frozen=True):
    enabled: bool = True
    device: Annotated[str, Meta(pattern=r"^(auto|cpu|cuda(:\d+)?)\Z")] = "auto"
    min_frames: Annotated[int, Meta(ge=100, le=100_000)] = 1500
    max_modes: Annotated[int, Meta(ge=1, le=1_000)] = 256
    steps: Annotated[int, Meta(ge=1)] | None = None
    keep: Annotated[float, Meta(gt=0, lt=1)] | None = None
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0


class StreamSettings(_Section, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=MAX_STREAMS)] = MAX_STREAMS
    idle: Annotated[float, Meta(gt=0)] = 3600
    max_lag: Annotated[float, Meta(gt=0)] | None = None


class HttpSettings(_Section, frozen=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 9464


class Settings(_Section, frozen=True):
    role: Literal["all", "serve", "train"] = "all"
    source: SourceSettings = SourceSettings()
    sink: SinkSettings = SinkSettings()
    simulator: Simulation = Simulation()
    kafka: Cluster = msgspec.field(default_factory=Cluster)
    input: Input = msgspec.field(default_factory=Input)
    window: WindowSettings = WindowSettings()
    streams: StreamSettings = StreamSettings()
    training: TrainingSettings = TrainingSettings()
    state_dir: Annotated[str, Meta(min_length=1)] = "state"
    http: HttpSettings = HttpSettings()

    def __post_init__(self) -> None:
        if self.role != "all" and self.source.type != "kafka":
            raise ValueError(f"role {self.role} needs source.type kafka")
        if self.role == "train" and not self.training.enabled:
            raise ValueError("role train needs training.enabled")
        if unread := sorted(self.input.topics.keys() - set(self.kafka.topics.inputs)):
            raise ValueError(f"input.topics has {unread[0]!r}, which kafka.topics.observations does not list")


class _Loader(yaml.SafeLoader):
    """Also reads 1e-3 as a number, which YAML 1.1 does not."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"\d+e[-+]\d+\Z"), list("0123456789"))


def load_settings(path: str | Path | None = None, overrides: Iterable[str] = ()) -> Settings:
    """Settings from a YAML file and then from `key.path=value` overrides. Raises InputError."""
    tree: Any = {}
    if path is not None:
        try:
            tree = _parse(Path(path).read_bytes(), str(path)) or {}
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        if not isinstance(tree, dict):
            raise InputError(f"{path} must hold a mapping of settings")
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"--set {key} needs the form key.path=value")
        *sections, name = key.split(".")
        branch = tree
        for section in sections:
            if not isinstance(branch.get(section), dict):
                branch[section] = {}
            branch = branch[section]
        branch[name] = _parse(text, f"--set {key}")
    try:
        return msgspec.convert(_expand(_known(tree, Settings, "")), Settings, strict=False)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$.")
        raise InputError(f"{f'bad setting {where}'.rstrip('` ')}: {problem}") from None


def _parse(text: str | bytes, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The error's own text quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise InputError(f"{where} is not valid YAML{place}") from None


def _known(tree: Any, section: Any, prefix: str) -> Any:
    """`tree` without its empty keys. An unknown key is an error that suggests the nearest one."""
    if get_origin(section) is Literal and "${" not in str(tree) and tree not in get_args(section):
        raise InputError(f"bad setting {prefix[:-1]}: {tree!r} is not one of {', '.join(sorted(get_args(section)))}")
    if get_origin(section) is dict and isinstance(tree, dict):
        return {key: _known(value, get_args(section)[1], f"{prefix}{key}.") for key, value in tree.items()}
    if not (isinstance(tree, dict) and isinstance(section, type) and issubclass(section, Struct)):
        return tree
    types = {field.name: field.type for field in msgspec.structs.fields(section)}
    for key in tree:
        if key not in types:
            nearest = difflib.get_close_matches(str(key), types, 1, 0)[0]
            raise InputError(f"unknown setting {prefix}{key}; did you mean {prefix}{nearest}?")
    return {key: _known(value, types[key], f"{prefix}{key}.") for key, value in tree.items() if value is not None}


def _expand(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expand(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item) for item in value]
    try:
        return re.sub(r"\$\{(\w+)\}", lambda name: os.environ[name[1]], value) if isinstance(value, str) else value
    except KeyError as error:
        raise InputError(f"the settings use ${{{error.args[0]}}}, which is not set in the environment") from None
