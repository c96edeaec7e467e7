"""What a paste holds beside the outputs that were parsed: errors, reported values, and the rest."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct

from preflight.model.merge import DISTINCT, HIGHEST, LOWEST
from preflight.model.record import PUBLIC, Count, Identifier, Record

Blame = Literal["host", "unclear", "probably_not_host", "not_host"]
_Phrase = Annotated[str, Meta(min_length=6, max_length=200)]


class ErrorSignature(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A known error line, as a rule file states it."""

    id: Identifier
    # A line matches if it has one of these, in any letter case. `*` stands for any text.
    match: Annotated[list[_Phrase], Meta(min_length=1, max_length=32)]
    title: str
    blame: Blame
    meaning: str
    experiment: str
    # It applies only if the word after this text is not the same in all the lines that match.
    differs: str = ""
    aftermath: bool = False  # it follows from another error, and says nothing of the cause
    source: str = ""


class LoggedError(Record):
    """A signature that has matched. The line itself is not kept."""

    id: Annotated[Identifier, PUBLIC]
    line: Annotated[Count, PUBLIC] = 0  # counted among the unparsed lines of its file
    rank: Annotated[Count | None, PUBLIC] = None


class Leftovers(Record):
    """What was found in the lines that no parser claimed."""

    errors: Annotated[list[LoggedError], DISTINCT, PUBLIC] = []
    # What someone has typed into a sentence, each as NAME=VALUE. No rule can read these.
    reported: Annotated[list[str], DISTINCT, PUBLIC] = []
    not_understood: Annotated[Count, HIGHEST, PUBLIC] = 0  # lines
    has_unknown_error: Annotated[bool, HIGHEST, PUBLIC] = False  # or a warning, in those lines
    unknown_error: Annotated[str | None, LOWEST] = None  # the first, masked


class KnownError(Struct):
    """An error line in a report."""

    id: str
    title: str
    blame: Blame
    meaning: str
    experiment: str
    rank: int | None = None
    aftermath: bool = False
    source: str = ""


class NotUnderstood(Struct):
    """The lines that a report could make nothing of."""

    lines: int = 0
    first_error: str | None = None  # the first that looks like an error or a warning, masked
