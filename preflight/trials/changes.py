"""Build, combine and show the changes that trials make to a launch."""

import re
import shlex
from collections.abc import Mapping, Sequence

from msgspec import Struct

from preflight.errors import InputError
from preflight.model.masking import mask_arguments, mask_setting
from preflight.model.tuning import Change
from preflight.sources.launch.wrappers import SHELLS

_VARIABLE = r"[A-Za-z_][A-Za-z0-9_]*"
_LONGEST = 4096


class Trial(Struct, kw_only=True):
    """A trial that is planned for this server. Its change can hold a secret."""

    name: str
    title: str
    change: Change
    rules: list[str] = []
    decides: bool = False
    devices: list[str] = []  # that its `apply` was shown to change
    repairable: list[str] = []  # the rules for which `fix` would make its `apply` last
    takes_other_gpus: bool = False  # it may move the server to GPUs that were idle
    parts: list[str] = []  # if it tries several winners together, their names


def masked(change: Change) -> Change:
    """Return the change as it may be stored and printed."""
    env = {name: mask_setting(name, value) for name, value in change.env.items()}
    return Change(env, mask_arguments(change.args), change.apply, change.unset, change.without)


def _is_one_unquoted_variable(text: str) -> bool:
    """Return whether the text is like A={"b": 1}, and unlike A="b", A=1 B=2 or A=1 --flag."""
    if not re.match(f"{_VARIABLE}=", text):
        return False
    value = text.partition("=")[2]
    return not value.startswith(("'", '"')) and not re.search(f" (-|{_VARIABLE}=)", value)


def users_trial(text: str) -> Trial:
    """Return the trial for one `--try`: variables as NAME=VALUE, and then arguments."""
    hint = "Give NAME=VALUE for a variable, or arguments as in --try=--enforce-eager."
    if not text.isprintable() or len(text) > _LONGEST:
        raise InputError(f"--try takes one line of at most {_LONGEST} characters", hint)
    change = Change()
    if _is_one_unquoted_variable(text.strip()):
        words = [text.strip()]  # its value is taken as it is, with any spaces and quotes in it
    else:
        try:
            words = shlex.split(text)
        except ValueError:
            raise InputError("--try has a quote that is not closed", hint) from None
    while words and re.match(f"{_VARIABLE}=", words[0]):
        name, _, value = words.pop(0).partition("=")
        change.env[name] = value
    change.args = words
    if not (change.env or words) or (words and not words[0].startswith("-")):
        raise InputError("--try was given neither a variable nor a flag", hint)
    shown = masked(change)
    name = " ".join([*(f"{name}={value}" for name, value in shown.env.items()), *shown.args])
    return Trial(name=name, title=name, change=change)


def flag_values(words: Sequence[str]) -> dict[str, list[str]]:
    """Return each flag with the words that follow its last use."""
    values: dict[str, list[str]] = {}
    following: list[str] = []
    for word in words:
        if re.match(r"--?[A-Za-z]", word):
            flag, equals, value = word.partition("=")
            following = [value] if equals else []
            values[flag.replace("_", "-")] = following
        else:
            following.append(word)
    return values


def _differ(a: Mapping[str, object], b: Mapping[str, object]) -> bool:
    return any(a[name] != b[name] for name in a.keys() & b.keys())


def _removes_what_the_other_sets(change: Change, other: Change) -> bool:
    unsets_its_variable = any(name in other.env for name in change.unset)
    return unsets_its_variable or any(flag in flag_values(other.args) for flag in change.without)


def conflict(a: Change, b: Change) -> bool:
    """Return whether two changes set the same thing in different ways."""
    return (
        _differ(a.env, b.env)
        or _differ(a.apply, b.apply)
        or _differ(flag_values(a.args), flag_values(b.args))
        or _removes_what_the_other_sets(a, b)
        or _removes_what_the_other_sets(b, a)
    )


def _has_arguments(whole: Change, part: Change) -> bool:
    present = flag_values(whole.args)
    return all(present.get(flag) == values for flag, values in flag_values(part.args).items())


def contains(whole: Change, part: Change) -> bool:
    """Return whether one change makes all of another."""
    return (
        part.env.items() <= whole.env.items()
        and part.apply.items() <= whole.apply.items()
        and _has_arguments(whole, part)
        and {*part.unset} <= {*whole.unset}
        and {*part.without} <= {*whole.without}
    )


def combined(changes: Sequence[Change]) -> Change:
    """Return one change that makes all of these."""
    both = Change()
    for change in changes:
        both.env |= change.env
        both.apply |= change.apply
        if not (flag_values(change.args) and _has_arguments(both, change)):
            both.args += change.args
        both.unset += [name for name in change.unset if name not in both.unset]
        both.without += [flag for flag in change.without if flag not in both.without]
    return both


def is_flag(word: str, flag: str) -> bool:
    """Return whether a word is this flag. The engines take _ in place of - too."""
    return word.partition("=")[0].replace("_", "-") == flag.replace("_", "-")


def without_switches(line: str, switches: Sequence[str]) -> str:
    """Return a line of text from which these switches are taken."""
    for switch in switches:
        spellings = re.escape(switch).replace(r"\-", "[-_]")
        line = re.sub(rf"""[ \t]+(['"]?){spellings}\1(?![^\s'"])""", "", line)
    return line


def script_place(argv: Sequence[str]) -> int | None:
    """Return the place of the script in a command such as `bash -c SCRIPT`, if it is one."""
    is_among_the_shells_options = False
    for place, word in enumerate(argv[:-1]):
        if word.rpartition("/")[2] in SHELLS:
            is_among_the_shells_options = True
        elif is_among_the_shells_options and re.fullmatch("-[a-z]*c", word):
            return place + 1
        elif not word.startswith("-") and not re.fullmatch("-[a-z]*o", argv[place - 1]):
            is_among_the_shells_options = False  # this is a script's file, and not `-o pipefail`
    return None


def changed_argv(argv: Sequence[str], change: Change) -> list[str]:
    """Return a command with the change's arguments. Of a repeated flag, the last one counts."""
    words = [word for word in argv if not any(is_flag(word, flag) for flag in change.without)]
    place = script_place(words)
    if place is None or "$@" in words[place]:
        return [*words, *change.args]
    # Words after a script would not reach the server, so they are put at the end of the script.
    script = without_switches(words[place], change.without)
    words[place] = f"{script.rstrip()} {shlex.join(change.args)}" if change.args else script
    return words
