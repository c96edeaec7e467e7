"""Judge this host, or captures of another. Nothing is changed.

examples:
  sudo preflight check --profile esc8000a-e13p
  preflight check nvidia-bug-report.log.gz --format json
"""

from __future__ import annotations

import argparse
import importlib
import time
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING

from msgspec import Struct

from preflight.app.check import check, exit_code
from preflight.app.options import Options
from preflight.app.request import make_request
from preflight.cli import flags
from preflight.cli.output import add_output, emit, progress_bar
from preflight.model.report import Report

if TYPE_CHECKING:
    from preflight.render.page import Page


class Style(Struct, frozen=True):
    """What the flags and the config say of how to draw a report."""

    verbose: bool
    allow_incomplete: bool


def _module(name: str) -> ModuleType:
    """Import a module of `render`, so that a run loads only the format that it prints."""
    return importlib.import_module(f"preflight.render.{name}")


# The choices of --format. The first is the default.
FORMATS: dict[str, Callable[[Report, Style], str | Page]] = {
    "text": lambda report, style: _module("text").render_report(report, style.verbose),
    "json": lambda report, _: _module("json").render_json(report),
    "markdown": lambda report, _: _module("markdown").render_markdown(report),
    "junit": lambda report, style: _module("junit").render_junit(report, style.allow_incomplete),
    "prometheus": lambda report, _: _module("prometheus").render_prometheus(report, time.time()),
    "line": lambda report, _: _module("line").render_line(report),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `check`."""
    add = parser.add_argument
    add_output(parser, *FORMATS)
    add("-v", "--verbose", action="store_true", help="give every result in full")
    flags.add_source(parser)
    flags.add_gpus(parser)
    flags.add_rules(parser)
    flags.add_verdict(parser)
    flags.add_measurements(parser)


def run(args: argparse.Namespace) -> int:
    """Print the report, and return the verdict's exit code."""
    request = make_request(Options.of(vars(args)))
    report = check(request, progress_bar)
    style = Style(args.verbose, request.allow_incomplete)
    emit(FORMATS[args.format](report, style), args.output)
    return exit_code(report.verdict, request.allow_incomplete)
