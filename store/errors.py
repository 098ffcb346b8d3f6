"""Errors whose message is written for the user."""


class HabitError(Exception):
    """An error that the user can fix. The message names the cause."""


class NotFound(HabitError):
    """An agent, task or adapter that does not exist."""


class Conflict(HabitError):
    """A request that contradicts what is stored or under way."""


class InUse(Conflict):
    """A data folder whose lock another process holds."""


class TooLarge(HabitError):
    """Input past a stated limit."""


class Busy(HabitError):
    """Too many requests at once. The same request will work later."""


class Unavailable(HabitError):
    """A part of habitd is failing. The same request may work later."""
