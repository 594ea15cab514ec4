"""How the user's own records map to observations: the `input` settings."""

from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Meta, Struct

from msgode.streams.times import TimeFormat, TimeUnit


class Input(Struct, frozen=True, forbid_unknown_fields=True):
    time_unit: TimeUnit | None = None
    zone: str = "UTC"
    time: str | None = None
    """A table's time column."""
    rate: Annotated[float, Meta(gt=0)] | None = None
    """Rows per second, for a table with no time column."""
    stream: str | None = None
    """The stream's name, for a table with no `stream` column."""
    ignore: tuple[str, ...] = ()
    """Columns to leave out."""

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"zone {self.zone!r} is not a time zone name such as Europe/Paris") from None

    @property
    def clock(self) -> TimeFormat:
        return TimeFormat(self.time_unit, ZoneInfo(self.zone))
