"""Read a config or a profile, and check what its types cannot."""

import os
from collections.abc import Iterator

import yaml
from msgspec import structs

from preflight.config.site import Config, ConfigFile, Profile, profile_names
from preflight.config.trust import open_trusted
from preflight.config.yaml_file import Path, YamlFile, is_empty
from preflight.errors import InputError, suggest
from preflight.files import shipped
from preflight.model.pci import parse_address
from preflight.model.report import ends_of
from preflight.model.site import Expect, backward_ranges


def load_config(path: str, sysroot: str = "") -> ConfigFile:
    """Read a config, resolve the paths in it, and check its values."""
    file = open_trusted(path, sysroot)
    config = file.convert(Config)
    folder = os.path.dirname(path)
    is_in_sysroot = bool(sysroot) and os.path.abspath(path).startswith(sysroot + "/")

    def resolve(name: str) -> str:
        """Return the path of a file that the config names."""
        if is_in_sysroot and name.startswith("/"):
            return sysroot + name
        return os.path.join(folder, name)

    config.rules = [resolve(name) for name in config.rules if name]
    config.baseline = resolve(config.baseline) if config.baseline else None
    if config.profile and _is_path(config.profile):
        config.profile = resolve(config.profile)
    elif config.profile and config.profile not in profile_names():
        hint = suggest(config.profile, profile_names())
        raise file.error(("profile",), f"there is no profile {config.profile}", hint)
    for index, waiver in enumerate(config.waivers):
        waiver.subject = _subject(waiver.subject, file, ("waivers", index, "subject"))
    try:
        config.apply.check()
    except InputError as error:
        raise file.error(("apply",), error.message, error.hint) from None
    notes = [f"{file.where(at)}: {text}" for at, text in _likely_mistakes(config, file)]
    return ConfigFile(config, file, tuple(notes), _could_be_a_count(config.gpus, file, ("gpus",)))


def _could_be_a_count(gpus: list[int | str] | None, file: YamlFile, path: Path) -> bool:
    """Return whether a list of GPUs is written as one bare number. Nobody counts 0 GPUs."""
    if not gpus or not isinstance(file.node(path), yaml.ScalarNode):
        return False
    text = str(gpus[0])
    return text.isdecimal() and text.strip("0") != ""


def _likely_mistakes(config: Config, file: YamlFile) -> Iterator[tuple[Path, str]]:
    """Yield each place that may not say what was meant, with a note on it.

    These are notes and not errors, since a config that is in use must go on working.
    """
    lists: dict[Path, list[int | str] | None] = {("gpus",): config.gpus}
    lists |= {("services", name, "gpus"): entry.gpus for name, entry in config.services.items()}
    for path, gpus in lists.items():
        node = file.node(path)
        is_of_a_service = path[0] == "services"
        if gpus and _could_be_a_count(gpus, file, path):
            as_index, as_count = f"`gpus: [{gpus[0]}]`", f"`expect: {{gpus: {gpus[0]}}}`"
            meaning = "is taken for an index" if is_of_a_service else "is ambiguous"
            yield path, f"`gpus: {gpus[0]}` {meaning}. Write {as_index} for one GPU, or {as_count}."
        elif not gpus and (node or is_of_a_service):
            yield path, "`gpus:` names no GPU, and so narrows nothing."
        for word in backward_ranges(gpus or ()):
            yield path, f"The range {word} runs backwards. Put the lower index first."
    for index, waiver in enumerate(config.waivers):
        for key, meaning in ("subject", "covers every subject"), ("until", "never expires"):
            path = ("waivers", index, key)
            if is_empty(file.node(path)):
                yield path, f"`{key}:` is empty, so the waiver of {waiver.rule} {meaning}."


def _subject(text: str, file: YamlFile, path: Path) -> str:
    """Check a waiver's subject, and return it with its PCI addresses written in full."""
    if text in ("host", "*"):
        return text
    ends = [parse_address(end) for end in ends_of(text)]
    if len(ends) > 2 or None in ends:
        hint = "A subject is host, a PCI address, or A->B for a pair."
        raise file.error(path, f"{text} is not a subject", hint)
    return "->".join(end for end in ends if end)


def _is_path(profile: str) -> bool:
    """Return whether a profile is given as a file, and not by a shipped profile's name."""
    return "/" in profile or profile.lower().endswith((".yaml", ".yml"))


def expectations(profile: str, own: Expect, sysroot: str = "") -> Expect:
    """Return the profile's expectations, overridden by those that the config sets itself."""
    if _is_path(profile):
        file = open_trusted(profile, sysroot)
    elif profile in profile_names():
        file = YamlFile(shipped("rules", "profiles", f"{profile}.yaml"))
    else:
        raise InputError(f"there is no profile {profile}", suggest(profile, profile_names()))
    given = {key: value for key, value in structs.asdict(own).items() if value is not None}
    return structs.replace(file.convert(Profile).expect, **given)
