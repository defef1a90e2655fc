"""Failures that the user can act on. The command line prints them without a traceback."""

from streamfraud.primitives.text import printable


class _PrintedError(Exception):
    def __str__(self) -> str:
        """A message may quote a file or a record."""
        return printable(super().__str__())


class UserError(_PrintedError):
    """A mistake in a config, a file or a command. The message names the cause."""


class CorruptError(UserError):
    """Something stored fails its checksum or does not have the shape that it should."""


class FatalError(_PrintedError):
    """Going on would break a guarantee, as on a full disk or after another daemon took over."""


class UntrainableError(ValueError):
    """These rows cannot give a model, or cannot under this strategy."""
