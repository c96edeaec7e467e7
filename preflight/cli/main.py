"""The entry point: find the command, run it, and turn every way of ending into an exit code."""

import argparse
import functools
import gc
import importlib
import os
import signal
import sys
from types import ModuleType
from typing import Any, NoReturn

from preflight import __version__
from preflight.app.options import refuse_empty
from preflight.cli.output import warn
from preflight.errors import InputError, PreflightError, suggest

# The commands, by the step of the work that they belong to. A command's module is imported only
# when it runs, and its docstring is its help.
_STEPS = {
    "Judge: is anything wrong?": {
        "check": "judge this host, or captures of another",
        "topo": "draw the PCIe fabric",
        "snapshot": "save the host as JSON, which any command takes as a capture",
    },
    "Explain: what most likely causes my symptom?": {
        "why": "rank the causes of a slow, hung, corrupt or lost GPU server",
    },
    "Prove: which change makes my server faster?": {
        "tune": "try changes on the server, and say which made it faster",
    },
    "Repair: until the next boot, or for good": {
        "apply": "clear ACS, and set clocks and power, until the next boot",
        "revert": "undo what apply changed in this boot",
        "fix": "repair findings for good, or undo that",
        "env": "print the variables that split the GPUs into good groups",
    },
    "Guard: never start the server on a broken host": {
        "install": "check the host before each start of a service or container",
        "run": "check the host, and then run a command",
        "show": "print the report of the last start again",
        "gate": "the check that systemd, Docker and Podman run",
    },
    "Scale: the same for many hosts": {
        "fleet": "judge many hosts at once",
        "diff": "compare hosts, and find the odd one out",
    },
    "Reference": {
        "rules": "list, explain and validate rules",
        "schema": "print a JSON Schema",
        "completion": "print a shell completion script",
    },
}
_EXAMPLES = {
    "check": "sudo preflight check",
    "why": "sudo preflight why --symptom slow --bench",
    "tune": "sudo preflight tune --engine compose.yaml",
    "apply": "sudo preflight apply --acs",
    "fix": "sudo preflight fix --dry-run",
    "install": "sudo preflight install --before vllm.service",
    "fleet": "preflight fleet snapshots/*.json",
}
COMMANDS = {name: summary for step in _STEPS.values() for name, summary in step.items()}
_DESCRIPTION = "Find out what is wrong with a multi-GPU host, prove it, and repair it."
_EPILOG = """\
`preflight COMMAND --help` describes a command.
Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 incomplete.
"""
EX_SOFTWARE = 70


class Parser(argparse.ArgumentParser):
    """An argument parser that takes no abbreviations, and raises in place of exiting."""

    def __init__(self, **options: Any) -> None:
        # argparse makes a formatter for each argument that it checks. One without a width measures
        # the terminal, which takes a slow import and matters only for the help.
        options["formatter_class"] = functools.partial(argparse.HelpFormatter, width=80)
        options["allow_abbrev"] = False
        super().__init__(**options)

    def format_help(self) -> str:
        """Return the help at the terminal's width, with the description's lines as written."""
        self.formatter_class = argparse.RawDescriptionHelpFormatter
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        """Raise the usage error, so that `main` prints it like any other."""
        raise InputError(message, f"See `{self.prog} --help`.")


def _module(command: str) -> ModuleType:
    return importlib.import_module(f"preflight.cli.{command}")


def _help_of(module: ModuleType) -> tuple[str, str]:
    """Return a command's description and its examples, which are in its module's docstring."""
    description, heading, examples = (module.__doc__ or "").partition("\nexample")
    return description, heading.lstrip() + examples


def _add_version(parser: Parser) -> None:
    parser.add_argument("--version", action="version", version=f"preflight {__version__}")


def whole_parser() -> Parser:
    """Return a parser of every command and option, for completion scripts and the manual page."""
    parser = Parser(prog="preflight", description=_DESCRIPTION, epilog=_EPILOG)
    _add_version(parser)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        module = _module(name)
        description, _ = _help_of(module)
        module.add_arguments(commands.add_parser(name, help=summary, description=description))
    return parser


def _overview_parser() -> Parser:
    """Return the parser for a command line without a command. Its help lists the commands."""
    lines = [_DESCRIPTION]
    for title, commands in _STEPS.items():
        lines += ["", title]
        for name, summary in commands.items():
            lines.append(f"  {name:12}{summary}")
            if name in _EXAMPLES:
                lines.append(f"  {'':12}  $ {_EXAMPLES[name]}")
    usage = "preflight COMMAND [OPTION]..."
    parser = Parser(prog="preflight", usage=usage, description="\n".join(lines), epilog=_EPILOG)
    _add_version(parser)
    return parser


def _parse(command: str, arguments: list[str]) -> argparse.Namespace:
    module = _module(command)
    description, examples = _help_of(module)
    parser = Parser(prog=f"preflight {command}", description=description, epilog=examples)
    module.add_arguments(parser)
    args, rest = parser.parse_known_args(arguments)
    if not rest:
        return args
    if "captures" in args or "hosts" in args:  # files may stand on both sides of an option
        return parser.parse_intermixed_args(arguments)
    return parser.parse_args(arguments)  # which reports the mistake


def _dispatch(argv: list[str]) -> int:
    if not argv or argv[0].startswith("-"):
        _overview_parser().parse_known_args(argv)  # exits after --help and --version
        message = "the command comes first" if argv else "a command is required"
        raise InputError(message, "See `preflight --help`.")
    command, *arguments = argv
    if command not in COMMANDS:
        raise InputError(f"there is no command {command}", suggest(command, COMMANDS))
    args = _parse(command, arguments)
    refuse_empty(vars(args))
    return int(_module(command).run(args))


def main(argv: list[str]) -> int:
    """Run a command line, and return its exit code."""
    try:
        return _dispatch(argv)
    except PreflightError as error:
        warn(error.message, error.hint)
        return error.exit_code
    except KeyboardInterrupt:
        warn("interrupted")
        return 128 + signal.SIGINT
    except BrokenPipeError:
        warn("the output was closed before its end")
        return 128 + signal.SIGPIPE
    except MemoryError:
        warn("out of memory", "The input is too large for the memory at hand.")
        return InputError.exit_code
    except Exception as error:
        if os.environ.get("PREFLIGHT_TRACEBACK"):
            raise
        hint = "Please report it. PREFLIGHT_TRACEBACK=1 shows where it happened."
        warn(f"internal error: {type(error).__name__}: {error}", hint)
        return EX_SOFTWARE


def run() -> NoReturn:
    """Run the command line of this process, and exit. This is the console script."""
    gc.set_threshold(500_000)  # a run is short and makes little garbage, so seldom look for any
    for number in signal.SIGTERM, signal.SIGHUP:  # unwind as for Ctrl-C, so that apply rolls back
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    status = main(sys.argv[1:])
    os._exit(status)  # all output is flushed; tearing the interpreter down would only take time
