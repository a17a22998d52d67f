"""The `tb-opgraph` command. Each subcommand is a module with `add_command` and `run`.

Each imports what it needs as it runs, so that `head_start` can begin before that.
"""

import argparse
import importlib
import os
import sys
import traceback
from collections.abc import Sequence

from tb_opgraph.cli.arguments import named_runs
from tb_opgraph.cli.output import DONE, UNUSABLE_INPUT, complain, drop_output
from tb_opgraph.head_start import head_start
from tb_opgraph.model.errors import LogError

# The module of each command, in the order of the help.
_MODULES = {
    "run": "run",
    "list": "listing",
    "summary": "summary",
    "what-if": "what_if",
    "export": "export",
    "diff": "diff",
    "report": "report",
}


def main(arguments: Sequence[str] | None = None) -> int:
    return _execute(_parsed(sys.argv[1:] if arguments is None else arguments))


def run_and_exit() -> None:
    """Ends the process without freeing the snapshot's objects one by one."""
    options = _parsed(sys.argv[1:])
    status = _execute(options)
    sys.stderr.flush()
    os._exit(status)


def _execute(options: argparse.Namespace) -> int:
    try:
        with head_start(named_runs(options)) as options.ahead:
            status: int = options.command(options)
    except LogError as error:
        complain(str(error))
        return UNUSABLE_INPUT
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        drop_output()
        return DONE
    # Python's own status for these is 1, which a script would take for a failed check.
    except MemoryError:
        complain("there is not enough memory for this log.")
        return UNUSABLE_INPUT
    except Exception:
        complain(f"a fault in tb-opgraph, not in your logs:\n{traceback.format_exc()}")
        return UNUSABLE_INPUT
    return status


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        # Imported here, as it takes longer than a small `list` does.
        from importlib.metadata import version

        print(f"tb-opgraph {version('tb-opgraph')}")
        parser.exit()


def _parsed(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tb-opgraph",
        description="See every op of a training step.",
        epilog="Exit status: 0 done, 1 a --fail-if condition holds, 2 unusable input or output.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _MODULES.keys() & arguments[:1] or _MODULES:
        module = importlib.import_module(f"{__name__}.{_MODULES[name]}")
        module.add_command(commands).set_defaults(command=module.run)
    return parser.parse_args(arguments)
