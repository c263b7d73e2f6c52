"""How a command reports a problem that the user can mend."""


class CommandError(Exception):
    """Ends the command with this message on one line, and no traceback."""
