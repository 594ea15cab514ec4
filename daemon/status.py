"""How the loop is doing, as the probes report it."""

import gc
from dataclasses import dataclass, field
from time import monotonic

STALL_SECONDS = 120.0
# A restart cures no outage, so it must not come sooner than this.
STUCK_SECONDS = 600.0
COLLECT_SECONDS = 10.0


@dataclass(slots=True)
class Status:
    turned: float = field(default_factory=monotonic)
    """When the loop last went round."""
    worked: float = field(default_factory=monotonic)
    """When it last did so while ready."""
    ready: bool = False
    modes: bytes = b"[]"
    _collected: float = 0.0

    def turn(self, *, ready: bool) -> None:
        self.turned, self.ready = monotonic(), ready
        self.worked = self.turned if ready else self.worked
        # Waiting for an absent broker leaves cycles behind, some with sockets, and starts no collection.
        if self.turned - max(self.worked, self._collected) > COLLECT_SECONDS:
            gc.collect()
            self._collected = monotonic()

    @property
    def ailment(self) -> bytes:
        if monotonic() - self.turned >= STALL_SECONDS:
            return b"the loop has stalled\n"
        return b"it has not been ready for too long\n" * (monotonic() - self.worked >= STUCK_SECONDS)
