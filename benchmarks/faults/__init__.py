"""Faults injected into real daemons on a real broker, and the checker that judges what came out."""
