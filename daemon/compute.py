"""Where and how the arithmetic runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from msgode.daemon.settings import Settings
from msgode.model.training import Recipe
from msgode.streams.records import InputError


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


def recipe_of(settings: Settings) -> Recipe:
    window, training = settings.window, settings.training
    return Recipe(window.context, window.horizon, training.steps, training.keep, training.seed, training.max_modes)
