"""What systemd, Docker and Podman run before a start, once `install` has set it up.

It waits for the driver, applies what the config asks for, checks the server's
GPUs and environment, and saves a report for `preflight show`.

example:
  sudo preflight gate vllm
"""

import argparse
import contextlib
import sys
from collections.abc import Callable

from preflight.app.options import Options, Say, says_report_only
from preflight.cli import flags
from preflight.cli.output import emit
from preflight.errors import InputError, PreflightError
from preflight.render.printable import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `gate`."""
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("service", metavar="SERVICE", nargs="?", help="the service that is about to start")
    add("--at-boot", action="store_true", help="for the host as a whole")
    add("--container", action="store_true", help="as an OCI hook, with the state on standard input")
    text = "only wait for the driver, as Docker must at boot"
    add("--wait-for-driver", action="store_true", help=text)
    flags.add_live(parser)
    flags.add_config(parser)


def run(args: argparse.Namespace) -> int:
    """Log a few lines, and return the code that lets the server start or blocks it."""
    options, log = Options.of(vars(args)), _log
    if args.container:
        log = log_to_stderr if args.sysroot else _log_for_a_hook

    def gate() -> int:
        from preflight.app import starts  # in here, so that a broken library blocks nothing
        from preflight.app.gate import wait_for_driver

        if args.container:
            log("")  # the runtime puts all of this at the end of its own error
            return starts.guard_container(options, sys.stdin.buffer.read(1 << 24), log)
        if args.at_boot:
            return starts.guard_boot(options, log)
        if args.wait_for_driver:
            return wait_for_driver(options, log)
        return starts.guard_service(options, args.service, log)

    return without_own_faults(gate, options, args.service or "the server", log)


def without_own_faults(gate: Callable[[], int], options: Options, name: str, log: Say) -> int:
    """Run the gate. If it fails itself, say so, and let the server start.

    A mistake on the command line is raised, unless the config says `report_only`. The unit and the
    hook that `install` writes let the server start after that too.
    """
    try:
        return gate()
    except Exception as error:
        if isinstance(error, InputError) and not says_report_only(options):
            raise
        cause = error.message if isinstance(error, PreflightError) else repr(error)
        log(f"WARN the gate has failed, so {name} starts unchecked. {cause}")
        return 0


def _log_for_a_hook(line: str) -> None:
    """Log to the system's journal too, since crun discards what a hook prints."""
    import syslog

    log_to_stderr(line)
    if line:
        syslog.openlog("preflight")
        syslog.syslog(printable(line))


def _log(line: str) -> None:
    with contextlib.suppress(OSError, PreflightError):  # a log that is gone blocks no server
        emit(printable(line) + "\n")


def log_to_stderr(line: str) -> None:
    """Log a line to standard error, for when standard output belongs to another program."""
    with contextlib.suppress(OSError):
        if sys.stderr:
            text = f"preflight: {printable(line)}" if line else ""
            print(text, file=sys.stderr, flush=True)
