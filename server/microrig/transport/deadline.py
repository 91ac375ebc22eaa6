"""A point in time that several waits share."""

from __future__ import annotations

from time import monotonic


class Deadline:
    """`Deadline(None)` never expires, and `Deadline(0)` already has."""

    __slots__ = ("_end", "seconds")

    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds
        self._end = None if seconds is None else monotonic() + seconds

    def remaining(self, at_most: float | None = None) -> float | None:
        """The seconds left, never negative. None means no limit."""
        if self._end is None:
            return at_most
        left = max(0.0, self._end - monotonic())
        return left if at_most is None else min(left, at_most)

    @property
    def expired(self) -> bool:
        return self._end is not None and monotonic() >= self._end
