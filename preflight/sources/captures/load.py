"""Read files, folders and standard input into one `Host`."""

import itertools
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from io import BufferedIOBase
from typing import cast

from preflight.errors import InputError
from preflight.model.host import MAX_RATES, Host, Input, Unread
from preflight.model.leftovers import ErrorSignature
from preflight.sources.captures.collector import Collector
from preflight.sources.captures.cross_check import cross_check
from preflight.sources.captures.join import merge_and_join
from preflight.sources.captures.parsed_text import ParsedText, read_sections, read_text
from preflight.sources.captures.pci_ids import name_gpus
from preflight.sources.parsers.text import (
    MAX_BYTES,
    MAX_LINES,
    PIECE,
    NotACapture,
    read_pieces,
    to_text,
    too_large_error,
)
from preflight.sources.parsers.tree import place_devices

MAX_FILES = 2000
# A function that loads the error signatures. It is called only if some lines are unclaimed.
Signatures = Callable[[], Sequence[ErrorSignature]]

_HINT = (
    "Give the output of `sudo lspci -vvv`, `nvidia-smi`, `dmesg` or `preflight snapshot`, "
    "a server's log, or an nvidia-bug-report.log.gz."
)


def load_captures(
    paths: Sequence[str], signatures: Signatures = tuple, any_text: bool = False
) -> Host:
    """Read one host from all the files and folders that describe it. `-` is standard input.

    Text in which nothing is understood is refused, unless `any_text` is set.
    """
    loader = _Loader()
    for path in dict.fromkeys(paths):
        if os.path.isdir(path):
            loader.add_folder(path)
        else:
            loader.add_file(path, named=True)
    loader.collector.finish()
    host = merge_and_join(loader.collector.readings)
    _compute_rates(host)
    if loader.collector.unclaimed:
        from preflight.sources.captures.leftovers import add_leftovers

        add_leftovers(host, loader.collector, signatures())
    host.inputs = inputs = loader.inputs
    for entry in inputs:
        if not entry.formats and not entry.ignored:
            entry.ignored.append("no known format")
    if not any_text and not any(entry.formats for entry in inputs):
        found = "; ".join(dict.fromkeys(why for entry in inputs for why in entry.ignored))
        names = ", ".join(paths[:3])
        raise InputError(f"{names}: nothing here describes a host ({found or 'no files'})", _HINT)
    host_formats = [entry.formats for entry in inputs if entry.formats not in ([], ["tune"])]
    if host_formats == [["snapshot"]]:
        place_devices(host)  # a lone snapshot was checked and completed when it was taken
    else:
        cross_check(host)
        name_gpus(host)
    return host


def _compute_rates(host: Host) -> None:
    """Work out the rates in the scrapes of /metrics, now that all of them have been read."""
    if host.scrapes:
        from preflight.sources.rates.metrics import rates_of

        rates = rates_of(host.scrapes)
        host.rates = [*host.rates, *rates]
        host.scrapes = []
        if not rates:
            why = "The rate is unknown, since the server's metrics show too few decoded tokens."
            host.unread["rates"] = Unread(why, "Read them again after some requests.")
    in_order = sorted(host.rates, key=lambda rate: (rate.concurrency or 0, rate.source))
    host.rates = in_order[:MAX_RATES]


def _is_large(path: str) -> bool:
    """Return whether the file may be longer than one piece once it is unpacked."""
    # gzip shrinks a log to about a twentieth.
    least = PIECE // 32 if path.endswith(".gz") else PIECE
    return path != "-" and os.path.isfile(path) and os.path.getsize(path) > least


class _Loader:
    """The reader of one host's files, which enforces the limits on their total size."""

    def __init__(self) -> None:
        self.collector = Collector()
        self.inputs: list[Input] = []
        self.size = self.lines = 0

    def _pieces(self, path: str) -> Iterator[bytes]:
        try:
            if path == "-":
                yield from read_pieces(cast(BufferedIOBase, sys.stdin.buffer), "standard input")
            else:
                with open(path, "rb") as stream:
                    yield from read_pieces(stream, path)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}", _HINT) from None

    def _text(self, data: bytes, path: str) -> str:
        """Decode the data, and count it towards the limits."""
        text = to_text(data, path)
        self.size += len(text)
        if len(data) > PIECE // 2:  # a long log comes in such pieces, whose lines add up
            self.lines += text.count("\n")
        if self.size > MAX_BYTES or self.lines > MAX_LINES:
            raise too_large_error(path)
        return text

    def read(self, path: str) -> str:
        return self._text(b"".join(self._pieces(path)), path)

    def _add_long_log(self, path: str, entry: Input) -> bool:
        """Read a long kernel log piece by piece, and return whether the file was one.

        Standard input is not tried, since it could not be read again as something else.
        """
        if not _is_large(path) or len(next(self._pieces(path), b"")) < PIECE:
            return False
        from preflight.sources.captures.long_log import read_long_log

        totals_before = self.size, self.lines
        parts = read_long_log(self._pieces(path), lambda data: self._text(data, path))
        if parts is None:
            self.size, self.lines = totals_before  # the file will be read, and counted, again
            return False
        for parsed in parts:
            self.collector.add(parsed, entry)
        return True

    def _add_text(self, path: str, entry: Input) -> None:
        """Read and parse a file that is no long kernel log, and collect what it holds."""
        content = self._series_or_text(path)
        if isinstance(content, ParsedText):
            self.collector.add(content, entry)
        else:
            self._parse(content, entry)

    def _series_or_text(self, path: str) -> ParsedText | str:
        """Parse a long dmon log piece by piece. Of any other file, return the whole text."""
        pieces = self._pieces(path)
        head = next(pieces, b"")
        pieces = itertools.chain([head], pieces)
        is_series = len(head) >= PIECE and re.search(rb"# ?gpu +pwr|gpu +pwr +gtemp", head)
        if is_series and b"bug report" not in head:
            from preflight.sources.captures.long_series import read_long_series

            return read_long_series(self._text(piece, path) for piece in pieces)
        return self._text(b"".join(pieces), path)

    def read_if_text(self, path: str) -> str | None:
        try:
            return self.read(path)
        except NotACapture:
            return None

    def add_file(self, path: str, named: bool) -> None:
        """Read one file. If it is no capture, that is an error only if the user `named` it."""
        entry = Input("standard input" if path == "-" else path)
        self.inputs.append(entry)
        try:
            if not self._add_long_log(path, entry):
                self._add_text(path, entry)
        except NotACapture as error:
            if named:
                raise
            entry.ignored = [error.reason]

    def _parse(self, text: str, entry: Input) -> None:
        try:
            if not text or text.isspace():
                entry.ignored.append("empty")
            elif not self._add_own_document(text, entry):
                self.collector.add(read_text(text), entry)
        except InputError as error:
            error.message = f"{entry.name}: {error.message}"
            raise

    def _add_own_document(self, text: str, entry: Input) -> bool:
        """Read a snapshot or the results of tune, and return whether the text was either."""
        if not text[:4096].lstrip().startswith("{"):
            return False  # it is no JSON object, so the two parsers need not be imported
        from preflight.sources.parsers import snapshot, tuning

        if tuning.is_tuning(text):
            tried = tuning.measured_trials(tuning.parse_tuning(text))
            self.collector.add(ParsedText([Host(trials=tried)], formats=["tune"]), entry)
            return True
        if snapshot.is_snapshot(text):
            stored = snapshot.parse_snapshot(text)
            self.collector.add(ParsedText([stored.host], formats=["snapshot"]), entry)
            entry.taken = stored.taken[:40]
            return True
        return False

    def add_folder(self, folder: str) -> None:
        for count, path in enumerate(self._walk(folder)):
            if count >= MAX_FILES:
                hint = "For a copy of /sys and /proc, use --sysroot."
                raise InputError(f"{folder}: more than {MAX_FILES} files, which is the limit", hint)
            self.add_file(path, named=False)

    def _walk(self, top: str) -> Iterator[str]:
        """Yield the files below a folder, apart from hidden ones. Read any sosreport on the way."""

        def fail(error: OSError) -> None:
            raise InputError(f"{error.filename}: {error.strerror}")

        for folder, folders, names in os.walk(top, onerror=fail):
            if "sos_commands" in folders:
                from preflight.sources.captures.sosreport import read_sosreport

                self.inputs.append(Input(folder, ["sosreport"]))
                parts = read_sosreport(folder, self.read_if_text)
                self.collector.add(read_sections(parts, ParsedText()), self.inputs[-1])
                folders.clear()
                continue
            if os.path.isdir(os.path.join(folder, "sys/bus/pci/devices")):
                raise InputError(
                    f"{folder} is a copy of /sys", f"Use --sysroot {shlex.quote(folder)}."
                )
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            paths = (os.path.join(folder, name) for name in sorted(names) if name[0] != ".")
            yield from filter(os.path.isfile, paths)
