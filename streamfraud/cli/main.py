"""Gathers the commands, and turns failures into messages and exit codes."""

import errno
import gc
import os
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from streamfraud.errors import FatalError, UserError

# These errors exit with 2, on which a supervisor does not restart. Any other OSError may be
# temporary, so it exits with 1.
_WRONG_PATH = (
    *(errno.ENOENT, errno.EACCES, errno.EPERM, errno.EROFS, errno.EEXIST),
    *(errno.EISDIR, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG),
)

_OBJECTS_PER_COLLECTION = 50_000

# Each command, in the order of `--help`, and the file in this package that defines it.
_FILES = {
    "demo": "demo",
    "report": "report",
    "simulate": "daemon",
    "init": "init",
    "backtest": "backtest",
    "run": "daemon",
    "serve": "daemon",
    "promote": "promote",
    "console": "console",
    "users": "users",
    "topics": "topics",
    "replay": "replay",
    "check": "check",
    "explain": "explain",
    "models": "models",
    "whatif": "whatif",
    "reload": "reload",
    "lists": "lists",
    "history": "history",
    "forget": "forget",
    "backup": "backup",
    "race": "race",
}


class _Commands(Mapping[str, Any]):
    """The commands by name. Looking one up imports its file."""

    def __getitem__(self, name: str) -> Any:
        group = typer.main.get_group(import_module(f"streamfraud.cli.{_FILES[name]}").app)
        return group if group.name == name else group.commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_FILES)

    def __len__(self) -> int:
        return len(_FILES)


class _LazyGroup(TyperGroup):
    def __init__(self, **options: Any) -> None:
        options["commands"] = _Commands()
        super().__init__(**options)


app = typer.Typer(
    cls=_LazyGroup,
    callback=lambda: None,  # Without a callback, typer makes no group of an app with no commands.
    help="Streaming fraud detection with raced class balancing and Hellinger trees.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, secrets among them.
)


def main() -> None:
    # Our matrices are small, so more threads only spin, and slow each sum when a core is busy.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects, and by default the collector looks at them again and again.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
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
    finally:
        gc.freeze()  # Python's last collections would take most of a second.


def _stop(message: str, code: int) -> None:
    print(f"streamfraud: {message}", file=sys.stderr)
    sys.exit(code)
