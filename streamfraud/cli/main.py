"""Gathers the commands, and turns failures into messages and exit codes."""

import errno
import sys

import typer

from streamfraud.cli.flags import acting, history, live, showing, subjects, tables
from streamfraud.errors import FatalError, UserError

# A supervisor does not restart on code 2, so any other OSError, which may pass, gives 1.
_WRONG_PATH = (
    *(errno.ENOENT, errno.EACCES, errno.EPERM, errno.EROFS, errno.EEXIST),
    *(errno.EISDIR, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG),
)

app = typer.Typer(
    help="Streaming fraud detection with raced class balancing and Hellinger trees.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, secrets among them.
)
for commands in (showing, history, live, acting, subjects, tables):
    app.add_typer(commands.app)


def main() -> None:
    try:
        app()
    except UserError as error:
        _stop(str(error), 2)
    except FatalError as error:
        _stop(str(error), 1)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _stop(f"The disk is full ({error}). Nothing committed is lost: make room and rerun.", 1)
        _stop(str(error), 2 if error.errno in (*_WRONG_PATH, None) else 1)


def _stop(message: str, code: int) -> None:
    print(f"streamfraud: {message}", file=sys.stderr)
    sys.exit(code)
