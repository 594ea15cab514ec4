"""Users' timestamps as seconds, and a stream's step from the gaps between them."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from typing import Literal

import numpy as np
from msgspec import Struct

TimeUnit = Literal["s", "ms", "us", "ns"]
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
MAX_SECONDS = 1e12
_DECIMAL = re.compile(r"-?\d++\.\d*")


class TimeFormat(Struct, frozen=True):
    unit: TimeUnit | None = None
    zone: tzinfo = UTC
    pattern: str | None = None
    """For strptime. Without one, dates are ISO 8601."""

    def seconds(self, value: float | str | datetime) -> float:
        """Raises ValueError for anything but a date or a number of a sane size."""
        if isinstance(value, str):
            text = value.strip()
            if self.pattern:
                value = datetime.strptime(text, self.pattern)
            elif text.isdecimal() and len(text) != len("20240315"):
                value = int(text)
            else:
                value = float(text) if _DECIMAL.fullmatch(text) else datetime.fromisoformat(text.upper())
        if isinstance(value, datetime):
            return (value if value.tzinfo else value.replace(tzinfo=self.zone)).timestamp()
        size = abs(value)
        # 1e11 seconds is the year 5138, and 1e11 milliseconds is 1973.
        unit = self.unit or ("s" if size < 1e11 else "ms" if size < 1e14 else "us" if size < 1e17 else "ns")
        if not size < MAX_SECONDS * PER_SECOND[unit]:
            raise ValueError(f"it is not within {MAX_SECONDS:g} seconds of zero, so input.time_unit may be wrong")
        return value / PER_SECOND[unit]


def measure_step(gaps: Sequence[float]) -> float:
    """Seconds per frame, from the positive gaps between each node's own reports.

    Gaps that are whole multiples of a short one come from a regular clock with dropouts. Others have no such clock,
    and their typical size is the step. A round number is preferred where the measurement cannot rule it out.
    """
    sizes = np.asarray(gaps)
    short = float(np.quantile(sizes, 0.2, method="lower"))
    short = float(sizes[np.abs(sizes / short - 1.1) < 0.5].mean())
    sizes = sizes[sizes < 8 * np.median(sizes)]
    frames = np.round(sizes / short)
    if np.quantile(np.abs(sizes / short - frames), 0.8) > 0.2 or (frames == 0).mean() > 0.1:
        frames = np.ones_like(sizes)
        if np.quantile(sizes, 0.75) < 2 * short:
            frames = np.maximum(np.floor(sizes / np.median(sizes) + 0.25), 1)
    step = float(sizes.sum() / frames.sum())
    doubt = max(float(np.std(sizes - frames * step)) / len(sizes) ** 0.75, 1e-6 * step)
    for digits in range(1, 6):
        for rounded in (float(f"{step:.{digits}g}"), 1 / float(f"{1 / step:.{digits}g}")):
            if abs(rounded - step) <= min(doubt, 0.1 * step):
                return rounded
    return step
