"""The shipped rules, with a site's own laid over them."""

import functools
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from preflight.config.globs import matching, no_match
from preflight.errors import InputError
from preflight.files import shipped, yaml_names
from preflight.model.leftovers import ErrorSignature
from preflight.model.rule import RuleFile, RuleSpec
from preflight.rulebook.rule import Origin, Rule

if TYPE_CHECKING:
    from preflight.config.yaml_file import YamlFile

# The shipped files as JSON, by their checksums. With it, a check needs neither the YAML parser nor
# the compiler of expressions.
PARSED = shipped("rules", "parsed.json")


class ParsedFile(Struct):
    """A shipped rule file, as PARSED holds it. What a check seldom needs is decoded later."""

    rules: list[RuleSpec]
    errors_and_trials: msgspec.Raw  # a `RuleFile` without its rules
    expressions: dict[str, dict[str, msgspec.Raw]] = {}  # each `Expression`, by rule and by text

    @classmethod
    def of(cls, content: RuleFile) -> "ParsedFile":
        """Return a file's content in this form, with no expression compiled."""
        rest = msgspec.json.encode(RuleFile(errors=content.errors, trials=content.trials))
        return cls(content.rules, msgspec.Raw(rest))


def checksum(path: str) -> int:
    """Return the key of a file in PARSED."""
    with open(path, "rb") as stream:
        return zlib.crc32(stream.read())


def _open(path: str) -> "YamlFile":
    from preflight.config.yaml_file import YamlFile

    return YamlFile(path)


@functools.cache
def _parsed_files() -> dict[str, ParsedFile]:
    """Return each shipped rule file by its path. One that has been edited is read as YAML."""
    with open(PARSED, "rb") as stream:
        by_checksum = msgspec.json.decode(stream.read(), type=dict[int, ParsedFile])
    files = {}
    for path in files_in([shipped("rules")]):
        unchanged = by_checksum.get(checksum(path))
        files[path] = unchanged or ParsedFile.of(_open(path).convert(RuleFile))
    return files


@functools.cache
def shipped_errors_and_trials() -> dict[str, RuleFile]:
    """Return what each shipped rule file holds beside its rules, by the file's path."""
    return {
        path: msgspec.json.decode(file.errors_and_trials, type=RuleFile)
        for path, file in _parsed_files().items()
    }


@functools.cache
def _shipped_rules() -> dict[str, Rule]:
    rules = {}
    for path, file in _parsed_files().items():
        source = functools.partial(_open, path)
        for index, spec in enumerate(file.rules):
            origin: Origin = source, ("rules", index)
            origins = dict.fromkeys(spec.__struct_fields__, origin)
            rules[spec.id] = Rule(spec, origins, file.expressions.get(spec.id))
            if spec.id not in file.expressions:  # its file was edited, so it has not been checked
                rules[spec.id].validate()
    return rules


def files_in(paths: Iterable[str]) -> Iterator[str]:
    """Yield the files that are named, and the YAML files in the folders that are."""
    for path in paths:
        if os.path.isdir(path):
            yield from (os.path.join(path, name) for name in yaml_names(path))
        else:
            yield path


def load_rules(paths: Iterable[str] = (), sysroot: str = "") -> dict[str, Rule]:
    """Return the shipped rules by id, with those of the files and folders laid over them."""
    rules = dict(_shipped_rules())
    for path in files_in(paths):
        from preflight.rulebook.files import add_file

        add_file(rules, path, sysroot)
    return rules


def load_signatures(paths: Iterable[str] = (), sysroot: str = "") -> list[ErrorSignature]:
    """Return the known error lines, a site's own first. One with a shipped id replaces that."""
    files = list(shipped_errors_and_trials().values())
    for path in files_in(paths):
        from preflight.config.trust import open_trusted

        files.insert(0, open_trusted(path, sysroot).convert(RuleFile))
    signatures: dict[str, ErrorSignature] = {}
    for file in files:
        for signature in file.errors:
            signatures.setdefault(signature.id, signature)
    return list(signatures.values())


def select(rules: dict[str, Rule], only: Sequence[str], skip: Sequence[str]) -> list[Rule]:
    """Return the rules that are to run. Raise if a glob matches no rule."""
    for glob in *only, *skip:
        if not matching(glob, rules):
            raise InputError(*no_match(glob, rules))
    wanted = {rule for glob in only for rule in matching(glob, rules)} if only else set(rules)
    wanted -= {rule for glob in skip for rule in matching(glob, rules)}
    return [rule for rule in rules.values() if rule.id in wanted]
