"""The ``samepix`` command. Exit status 0 is success, 1 a failure, and 2 a usage error.

Each subcommand is a module or package of the same name. `inputs`, `outputs`, `options` and
`terminal` are shared. Commands import heavy modules only when they run, so ``--help`` is fast.
"""

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

import samepix
from samepix.cli import bench, check, devices, explain, export, identify
from samepix.cli.ocr import command as ocr_command
from samepix.cli.run import command as run_command
from samepix.cli.terminal import UsageError, emit, log
from samepix.errors import Hint, SamepixError

_FAILED, _USAGE_ERROR, _SIGNALLED = 1, 2, 128
# Typer does not export Click's UsageError, and its later releases have their own copy of it.
_ClickUsageError: Any = typer.BadParameter.__base__

_app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _command in (
    run_command.run,
    check.check,
    identify.identify,
    explain.explain,
    export.export,
    ocr_command.ocr,
    devices.devices,
    bench.bench,
):
    _app.command()(_command)


def _show_version(asked: bool) -> None:
    if asked:
        emit(f"samepix {samepix.__version__}")
        raise typer.Exit


@_app.callback()
def _samepix(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Turn images into a vision model's input, with the same bytes as its training library.

    Start with: samepix run imagenet photos/ -o batch.npy

    Data goes to standard output or -o, and messages to standard error. Exit status 0 is success,
    1 a failed input or a mismatch, and 2 a usage error. See 'samepix COMMAND --help' for more.
    """


def main() -> int:
    """Run the program. Unlike `execute`, this changes process-wide state such as signals."""
    # SIGTERM becomes an exception, so that unfinished output is cleaned up.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_SIGNALLED + number))
    warnings.showwarning = lambda message, *_, **__: log(f"warning: {message}")
    if sys.stdout is None:
        log("standard output is closed")
        return _USAGE_ERROR
    status = execute(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:  # already reported; Python would report it again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status


@Hint.for_command_line()
def execute(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        status = _app(list(arguments) or ["--help"], prog_name="samepix", standalone_mode=False)
    except _ClickUsageError as error:
        command = error.ctx.command_path if error.ctx else "samepix"
        return _fail(UsageError(f"{error.format_message()} See '{command} --help'."), _USAGE_ERROR)
    except SamepixError as error:
        return _fail(error, _USAGE_ERROR if isinstance(error, UsageError) else _FAILED)
    except OSError as error:
        file = error.filename if isinstance(error.filename, str) else None
        return _fail(SamepixError(error.strerror or str(error), file=file), _FAILED)
    except MemoryError:
        return _fail("out of memory", _FAILED)
    if status == _SIGNALLED + signal.SIGINT:
        log("interrupted")
    return int(status or 0)


def _fail(message: object, status: int) -> int:
    log(f"error: {message}")
    return status
