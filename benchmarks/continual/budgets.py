"""Limits on training, each as the share that is done before every step."""

from collections.abc import Iterator
from time import process_time


def cpu_seconds(seconds: float, multiple: float = 1.0) -> Iterator[float]:
    """The clock starts with the first step."""
    start, done = process_time(), 0.0
    while done < 1 and multiple:
        yield done
        done = (process_time() - start) / (seconds * multiple)


def steps(count: int, multiple: float = 1.0) -> Iterator[float]:
    total = max(round(count * multiple), 1 if multiple else 0)
    return (step / total for step in range(total))
