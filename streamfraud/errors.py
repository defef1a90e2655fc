"""Failures that the user can act on. The command line prints them without a traceback."""


class UserError(Exception):
    """A mistake in a config, a file or a command. The message names the cause."""


class CorruptError(UserError):
    """Something stored fails its checksum or does not have the shape that it should."""


class FatalError(Exception):
    """Going on would break a guarantee, as on a full disk or after another daemon took over."""


class UntrainableError(ValueError):
    """These rows cannot give a model, or cannot under this strategy."""
