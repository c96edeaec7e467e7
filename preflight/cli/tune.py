"""Restart the server with one change after another, and say which made it faster.

It shows the plan, and asks: the server is down meanwhile. Your files are never
edited, and at the end the host and the server are as they were found. The exit
code is 0 if it ran to its end and restored everything, whatever it found.

examples:
  sudo preflight tune --dry-run
  sudo preflight tune --engine compose.yaml:vllm --try NCCL_MIN_NCHANNELS=16
  sudo preflight tune --engine vllm.service --only all-reduce-off
  sudo preflight tune --try=--enforce-eager -- vllm serve MODEL -tp 8
"""

import argparse
import contextlib
import os
import signal

from preflight.app.options import Options
from preflight.app.tune.entry import tune
from preflight.app.tune.options import TuneOptions, make_tune_request
from preflight.cli import flags
from preflight.cli.output import add_output, ask, emit_document, emit_outcome, is_stream, warn
from preflight.errors import InputError
from preflight.model.site import CAUSES
from preflight.model.tuning import Tuning
from preflight.render.page import Page
from preflight.render.tune import headline, render_tuning, render_tuning_markdown


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `tune`."""
    add = parser.add_argument
    add("command", metavar="-- COMMAND", nargs="*", help="a command that starts the server")
    text = "the server: FILE.yaml[:SERVICE] or UNIT; default: the one that runs"
    add("--engine", metavar="ENGINE", help=text)
    text = "also try NAME=VALUE, or arguments as in --try=--enforce-eager; repeatable"
    add("--try", dest="tries", metavar="CHANGE", action="append", default=[], help=text)
    text = "of the rulebook's trials, run only these; a name or a glob; repeatable"
    add("--only", metavar="TRIAL", action="append", default=[], help=text)
    add("--dry-run", action="store_true", help="only print the plan")
    add("-y", "--yes", action="store_true", help="do not ask")
    add("--url", metavar="URL", help="the server's address; default: where it listens")
    add("--seconds", metavar="N", type=float, help="how long each start is measured; default: 8")
    text = "how many seconds the server may take to get ready; default: 1800"
    add("--start-timeout", metavar="N", type=float, default=1800, help=text)
    text = f"override a refusal to change ACS: {', '.join(CAUSES)}; repeatable"
    add("--allow", metavar="CAUSE", action="append", default=[], help=text)
    add_output(parser, "text", "json", "markdown")
    flags.add_live(parser, nvml_default="yes")
    flags.add_gpus(parser)
    flags.add_rulebook(parser)


def run(args: argparse.Namespace) -> int:
    """Print the plan, ask, and print the results."""

    def draw(tuning: Tuning) -> str | Page:
        return render_tuning(tuning) if args.format == "text" else render_tuning_markdown(tuning)

    def confirm(plan: Tuning) -> bool:
        if args.yes:
            return True
        return ask(args, plan, lambda: draw(plan), render_tuning(plan), "Run these trials?")

    goes_to_a_file = args.output not in (None, "-") and not is_stream(args.output)
    if goes_to_a_file and not os.access(os.path.dirname(args.output) or ".", os.W_OK):
        raise InputError(f"cannot write {args.output}", "Its folder is missing or read-only.")

    def save(tuning: Tuning) -> None:
        if goes_to_a_file:
            with contextlib.suppress(InputError):  # it is tried again at the end
                emit_document(args, tuning, lambda: draw(tuning))

    own = TuneOptions(
        command=args.command,
        tries=args.tries,
        only=args.only,
        allow=[cause for text in args.allow for cause in text.split(",")],
        start_timeout=args.start_timeout,
        dry_run=args.dry_run,
    )
    tuning = tune(make_tune_request(Options.of(vars(args)), own), confirm, warn, save)
    emit_outcome(args, tuning, lambda: draw(tuning))
    succeeded = tuning.outcome in ("planned", "done") and tuning.restored
    if goes_to_a_file or (args.format != "text" and not succeeded):  # a person may be watching
        warn(headline(tuning)[1] if tuning.restored else tuning.notes[0])
    if succeeded:
        return 0
    return 128 + signal.SIGINT if tuning.outcome == "interrupted" else 1
