"""What a config and a profile can say."""

from __future__ import annotations

import datetime
import os
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct, field

from preflight.config.globs import matching, no_match
from preflight.files import shipped, yaml_names
from preflight.model.site import ApplyRequest, Expect, Positive

if TYPE_CHECKING:
    from preflight.config.yaml_file import Path, YamlFile

Text = Annotated[str, Meta(min_length=1)]
Globs = Annotated[list[str], Meta(max_length=1000)]


class Waiver(Struct, forbid_unknown_fields=True):
    """A finding that the site has accepted."""

    rule: Text
    reason: Text
    subject: Text = "*"
    until: datetime.date | None = None  # its last day

    @property
    def has_expired(self) -> bool:
        """Whether its last day is past."""
        return bool(self.until and self.until < datetime.date.today())

    def is_for(self, rule: str) -> bool:
        """Return whether it is in force, and is for this rule."""
        return fnmatchcase(rule, self.rule) and not self.has_expired

    def covers(self, rule: str, subject: str) -> bool:
        """Return whether it is in force, and is for this rule and subject."""
        return self.is_for(rule) and self.subject in ("*", subject)


class Service(Struct, forbid_unknown_fields=True):
    """What the config says of one gated service."""

    gpus: list[int | str] | None = None


class Config(Struct, forbid_unknown_fields=True):
    """A site's config file. docs/config.md describes each key."""

    schema: Literal[1] = 1
    profile: str | None = None
    expect: Expect = field(default_factory=Expect)
    rules: Annotated[list[str], Meta(max_length=100)] = []
    only: Globs = []
    skip: Globs = []
    waivers: Annotated[list[Waiver], Meta(max_length=1000)] = []
    baseline: str | None = None
    gpus: list[int | str] | None = None
    one_shot: bool | None = None
    layers: Positive | None = None
    fail_on: Literal["fail", "warn"] = "fail"
    allow_incomplete: bool = False
    nvml_timeout: Annotated[float, Meta(gt=0, le=3600)] = 30
    apply: ApplyRequest = field(default_factory=ApplyRequest)
    services: dict[str, Service] = {}
    wait: Annotated[float, Meta(ge=0, le=600)] = 60
    report_only: bool = False


class Profile(Struct, forbid_unknown_fields=True):
    """What hosts of one model should be."""

    expect: Expect
    title: str = ""
    schema: Literal[1] = 1


class ConfigFile(Struct, frozen=True):
    """A config, and the file that it came from. Without a file, everything has its default."""

    config: Config = field(default_factory=Config)
    file: YamlFile | None = None
    notes: tuple[str, ...] = ()  # how it was understood, where that may not be what was meant
    ambiguous_gpus: bool = False  # `gpus:` is one bare number, which may be meant as a count

    def named_files(self) -> list[str]:
        """Return the rule files and their folders, the baseline and the profile that it names."""
        config = self.config
        paths = [*config.rules]
        for folder in filter(os.path.isdir, config.rules):
            paths += [os.path.join(folder, name) for name in yaml_names(folder)]
        if config.baseline:
            paths.append(config.baseline)
        if config.profile and config.profile not in profile_names():
            paths.append(config.profile)
        return paths

    def check_globs(self, rules: Collection[str]) -> None:
        """Raise if `only`, `skip` or a waiver names no rule."""
        globs: dict[Path, str] = {}
        for index, glob in enumerate(self.config.only):
            globs["only", index] = glob
        for index, glob in enumerate(self.config.skip):
            globs["skip", index] = glob
        for index, waiver in enumerate(self.config.waivers):
            globs["waivers", index, "rule"] = waiver.rule
        for path, glob in globs.items():
            if self.file and not matching(glob, rules):
                raise self.file.error(path, *no_match(glob, rules))


def profile_names() -> list[str]:
    """Return the names of the shipped profiles."""
    return [name.removesuffix(".yaml") for name in yaml_names(shipped("rules", "profiles"))]
