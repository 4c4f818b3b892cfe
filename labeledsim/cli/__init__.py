"""The ``labeledsim`` command: parse, call, print."""

import io
import sys
import warnings
from collections.abc import Sequence
from traceback import format_exc

from labeledsim.cli.arguments import parser
from labeledsim.cli.messages import for_shell
from labeledsim.cli.terminal import show

_MISTAKES = ValueError, TypeError, OSError, MemoryError, ModuleNotFoundError, RuntimeError
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A mistake ends it with one line on stderr and a status other than 0."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a label's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = vars(parser().parse_args(arguments))
    command, traceback = options.pop("command"), options.pop("traceback")

    def say(kind: str, message: object) -> None:
        show(f"labeledsim: {kind}: {for_shell(str(message), options)}", sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say("warning", message)
            command(**{name: value for name, value in options.items() if value is not None})
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        sys.stdout = None
    except Exception as error:
        if traceback or not isinstance(error, _MISTAKES):
            show(format_exc().rstrip(), sys.stderr)
        else:
            say("error", str(error) or type(error).__name__)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
