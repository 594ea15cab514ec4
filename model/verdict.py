"""What came of a challenge, a refinement or a merger."""

from dataclasses import dataclass, field

from msgode.model.mode import Mode


@dataclass(frozen=True, slots=True)
class Verdict:
    reason: str
    errors: dict[str, float] = field(default_factory=dict)
    learned: Mode | None = None
    """A new mode, or a new version of a known one."""
    known: str | None = None
    """If no new mask was admitted: the id of the mode that serves the data. `learned` may be it, recalibrated."""
    failed: bool = True
    """For a challenge: whether trying again soon on data like this would be a waste."""
    new: bool = False
    """Whether `learned` was made for a regime that had no mode."""
