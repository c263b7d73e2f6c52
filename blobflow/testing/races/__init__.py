"""The race checker. It knows nothing of hazards, and judges only by what really happened."""

from .checker import RaceChecker, check_races

__all__ = ["RaceChecker", "check_races"]
