"""The ``labeledsim`` command: parse, call, print."""

import sys
import warnings
from collections.abc import Sequence

from labeledsim.cli.arguments import parser
from labeledsim.cli.messages import for_shell

_MISTAKES = ValueError, TypeError, OSError, MemoryError, ModuleNotFoundError, RuntimeError
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A mistake ends it with one line on stderr and a status other than 0."""
    options = vars(parser().parse_args(arguments))
    command, traceback = options.pop("command"), options.pop("traceback")

    def say(kind: str, message: object) -> None:
        print(f"labeledsim: {kind}: {for_shell(str(message), options)}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say("warning", message)
            command(**{name: value for name, value in options.items() if value is not None})
        print(end="", flush=True)  # A closed pipe must be met here, and not as Python exits.
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        sys.stdout = None
    except _MISTAKES as error:
        if traceback:
            raise
        say("error", str(error) or type(error).__name__)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
