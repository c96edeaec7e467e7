"""The parser for the results of `preflight tune`, as it saves them or prints them in JSON."""

import re

import msgspec

from preflight.errors import InputError
from preflight.model.trials import Tried
from preflight.model.tuning import TOGETHER, Tuning

_MAX_BYTES = 1 << 20


def is_tuning(text: str) -> bool:
    """Return whether the text is a document of tune's results."""
    return bool(re.match(r'\s*\{[^{]{0,200}"document"\s*:\s*"tune"', text[:4096]))


def parse_tuning(text: str) -> Tuning:
    """Decode the results, and raise `InputError` if they are too large or malformed."""
    if len(text) > _MAX_BYTES:
        raise InputError("results of tune past the limit of 1 MiB")
    try:
        return msgspec.json.decode(text, type=Tuning)
    except msgspec.DecodeError as error:
        raise InputError(f"not valid results of tune: {error}") from None


def measured_trials(tuning: Tuning) -> list[Tried]:
    """Return what a host's record keeps of the trials that have a figure, earlier runs' too."""
    kept = [
        {name: getattr(trial, name) for name in Tried.__struct_fields__}
        for trial in tuning.trials
        if trial.ratio and trial.interval and trial.name != TOGETHER
    ]
    try:
        measured = msgspec.convert(kept, list[Tried])
    except msgspec.ValidationError as error:
        raise InputError(f"not valid results of tune: {error}") from None
    titles = {tried.title for tried in measured}
    return [*measured, *(tried for tried in tuning.earlier if tried.title not in titles)][:256]
