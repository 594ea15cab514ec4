"""Where and how the arithmetic runs."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits

from msgode.daemon.settings import Settings
from msgode.model.training import Recipe
from msgode.streams.records import InputError

log = logging.getLogger(__name__)

_T = TypeVar("_T")


@contextmanager
def one_thread() -> Iterator[None]:
    """The matrices are too small to gain from threads, which would only take the other process's core."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)


def pick_device(setting: str) -> str:
    if setting == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if setting != "cpu" and int(setting.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise InputError(f"training.device is {setting}, but torch sees {torch.cuda.device_count()} CUDA devices")
    return setting


def with_retry(work: Callable[[str], _T], device: str) -> _T:
    """Do `work` on `device`, and again on the CPU if a GPU runs out of memory or fails.

    The daemon replaces its trainer process instead, which is the only way to get a faulted GPU back.
    """
    if device != "cpu":
        try:
            return work(device)
        except RuntimeError as error:
            log.error("training on %s failed, so it starts again on the CPU: %s", device, str(error).partition("\n")[0])
    return work("cpu")


def recipe_of(settings: Settings) -> Recipe:
    window, training = settings.window, settings.training
    return Recipe(window.context, window.horizon, training.steps, training.keep, training.seed, training.max_modes)
