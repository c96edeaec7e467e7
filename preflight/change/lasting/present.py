"""The repairs that a host has now.

Each file of `fix` lists its rules, and holds a record of each repair. So the repairs are known
from the files alone, and the journal only adds to that.
"""

import contextlib
import re
from collections.abc import Sequence

import msgspec
from msgspec import structs

from preflight import units
from preflight.change.owned.earlier import settings_in
from preflight.change.owned.journal import OwnedJournal, State
from preflight.change.owned.search import Found, find_file, find_link
from preflight.change.program import program
from preflight.model.host import Host
from preflight.model.owned import sealed
from preflight.model.repair import RECORD, Repair, Settings
from preflight.repairs.boot import KIND as BOOT
from preflight.repairs.kind import RepairKind
from preflight.repairs.kinds import all_kinds, kind_of, kinds_in
from preflight.repairs.loaders import GRUBBY
from preflight.repairs.target import Target

(UNIT_LINK,) = units.links_of(units.FIX)


def file_text(kind: RepairKind, repairs: Sequence[Repair], target: Target) -> str:
    """Return the whole text of the file that holds one kind of setting for these repairs."""
    records = [structs.replace(repair, boot_id="", paths=[]) for repair in repairs]
    return sealed(
        "fix",
        [
            f"# For: {' '.join(repair.rule for repair in repairs)}",
            *(RECORD + msgspec.json.encode(record).decode() for record in records),
            *kind.lines(repairs, target),
        ],
    )


def rules_in(text: str | None) -> list[str]:
    """Return the rules that a file is for."""
    line = re.search(r"(?m)^# For: (.*)", text or "")
    return line[1].split() if line else []


def settings_lines(text: str | None) -> list[str]:
    """Return the lines of a file that have an effect."""
    return [line for line in (text or "").splitlines() if line and not line.startswith("#")]


def records_in(text: str | None) -> list[Repair]:
    """Return the repairs that a file records, leaving out any that an edit has spoilt."""
    repairs = []
    for line in (text or "").splitlines():
        if line.startswith(RECORD):
            with contextlib.suppress(msgspec.DecodeError):
                repairs.append(msgspec.json.decode(line.removeprefix(RECORD), type=Repair))
    return [repair for repair in repairs if not repair.settings.mistake()]


class Present:
    """The files of `fix` on a host, and the repairs that they hold. Captures have no journal."""

    def __init__(self, host: Host, journal: OwnedJournal | None) -> None:
        self.journal = journal
        self.target, self.state = Target(host), State()
        self.files: dict[str, Found] = {}  # every path with a name of ours, whoever wrote it
        self.link = Found(UNIT_LINK, "absent")
        self.repairs: list[Repair] = []
        if journal:
            self._read(host, journal)

    def _read(self, host: Host, journal: OwnedJournal) -> None:
        """Find our files on the host, and work out which repairs they hold."""
        root, self.state = journal.root, journal.state
        paths = [path for kind in all_kinds() for path in kind.own_paths(Target(host, root))]
        found = (find_file(root, "fix", path) for path in paths)
        self.files = {file.path: file for file in found if file.status != "absent"}
        self.link = find_link(root, units.FIX, UNIT_LINK)

        own_paths = [path for path, file in self.files.items() if file.was_written_by_us]
        noted = settings_lines(self.files[GRUBBY.NOTE].text) if GRUBBY.NOTE in own_paths else []
        words = *self.state.grubby_args, *noted
        added = [word for word in words if not Settings(kernel=[word]).mistake()]
        self.target = Target(host, root, own_paths, list(dict.fromkeys(added)), program())
        self.repairs = self._repairs_still_present()

    def file(self, path: str) -> Found:
        """Return what lies at a path."""
        return self.files.get(path) or Found(path, "absent")

    def blocking(self, kind: RepairKind) -> Found | None:
        """Return the file that keeps us from changing a kind of setting: it is edited or masked.

        Someone else's file is no obstacle where ours can take another name.
        """
        for path, file in self.files.items():
            could_step_aside = file.status == "foreign" and path != kind.path(self.target)
            if kind_of(path) is kind and file.is_in_the_way and not could_step_aside:
                return file
        if kind is BOOT and self.link.is_in_the_way:
            return self.link
        return None

    def _repairs_still_present(self) -> list[Repair]:
        """Return the repairs that still have all of their files.

        If someone has removed a file, its repair is left out, so that the file does not come back.
        """
        holding: dict[str, list[str]] = {}  # by rule, the paths that hold its repair
        for path in self.target.own_paths:
            for rule in rules_in(self.files[path].text):
                holding.setdefault(rule, []).append(path)
                if path == units.FIX and self.link.status == "ours":
                    holding[rule].append(UNIT_LINK)

        repairs = {}
        for repair in self.state.repairs:
            if set(repair.paths).issubset(holding.get(repair.rule, ())):
                repairs[repair.rule] = repair
        journalled = {repair.rule for repair in self.state.repairs}
        for rule, paths in holding.items():
            if rule in repairs:
                continue
            if recovered := self._recover(rule, paths, rule in journalled):
                repairs[rule] = recovered
        return [repairs[rule] for rule in sorted(repairs)]

    def _recover(self, rule: str, paths: list[str], is_journalled: bool) -> Repair | None:
        """Return a rule's repair as its files record it, if all of those are there."""
        files = {kind_of(path): self.files[path].text for path in paths if path != UNIT_LINK}
        records = [
            record for text in files.values() for record in records_in(text) if record.rule == rule
        ]
        if records:
            repair = records[0]
        elif is_journalled:
            # Release 0.2.0 made it, and its journal shows that one of its files is gone.
            return None
        else:  # release 0.2.0 made it, and only the settings in its files say what it is
            parts: dict[str, list[str]] = {}
            for kind, text in files.items():
                settings = structs.asdict(settings_in(kind.name if kind else "", text or ""))
                parts |= {name: words for name, words in settings.items() if words}
            repair = Repair(rule, Settings(**parts))
        is_enabled = UNIT_LINK in paths or not repair.settings.boot
        is_whole = is_enabled and all(kind in files for kind in kinds_in(repair.settings))
        if is_whole and not repair.settings.mistake():
            return structs.replace(repair, paths=paths)
        return None
