"""Make a host's files match a list of repairs. `fix` passes a longer list, and an undo a shorter.

The journal first takes the new repairs, and marks as stale what must be generated anew. So
whatever stops a run, the next one knows which tools have yet to run.
"""

import contextlib
import os
import shlex
from collections.abc import Collection, Sequence

from msgspec import structs

from preflight import units
from preflight.change.kinds.file import Symlink
from preflight.change.lasting.present import (
    UNIT_LINK,
    Present,
    file_text,
    records_in,
    rules_in,
    settings_lines,
)
from preflight.change.lasting.tools import NotPutBack, Rebuild, RebuildImage, UpdateMenu, run_all
from preflight.change.owned.earlier import settings_in
from preflight.change.owned.journal import OwnedJournal, State
from preflight.change.owned.write import file_action, link_action, opposite, tidy, write_files
from preflight.errors import ChangeError, PreflightError
from preflight.model.fix_plan import FixPlan, PlannedFile
from preflight.model.plan import Action
from preflight.model.repair import Repair
from preflight.repairs import initramfs
from preflight.repairs.boot import KIND as BOOT
from preflight.repairs.kernel import KIND as KERNEL
from preflight.repairs.kernel import loader_for, removed_arguments
from preflight.repairs.kind import Generated, RepairKind
from preflight.repairs.kinds import all_kinds, is_path_of_fix, kind_of, kinds_in
from preflight.repairs.loaders import GRUBBY
from preflight.repairs.module import KIND as MODULE
from preflight.sources.sysfs.root import BOOT_ID

_REBUILD_BY_HAND = (
    "If this host's initramfs holds NVIDIA's modules, rebuild it before the reboot: it keeps its "
    "own copy of modprobe.d."
)


class Convergence:
    """The changes that lead from the repairs that a host has to those that it should have.

    For an undo, `undone` has the rules that go.
    """

    def __init__(
        self, present: Present, repairs: Sequence[Repair], undone: Collection[str] | None = None
    ) -> None:
        self.present, self.target = present, present.target
        self.repairs, self.undone = repairs, undone
        self.is_undo = undone is not None
        self.actions: list[Action] = []
        self._paths: dict[RepairKind, list[str]] = {}  # the files that will hold each kind
        for kind in all_kinds():
            self._plan_file(kind)
        self._plan_link()
        # These three depend on the files as they are now, and are needed after those have changed.
        self._grubby_args = self._wanted_grubby_args()
        self._kernels = self._kernels_with_our_options()
        self._lost_files = self._files_no_longer_ours()
        self.stale = self._stale()
        self.rebuilds: list[Rebuild] = [*self._menu_update(), *self._image_rebuilds()]

    def _repairs_using(self, kind: RepairKind) -> list[Repair]:
        """Return the wanted repairs that have a setting of this kind."""
        return [repair for repair in self.repairs if kind.words(repair.settings)]

    def _plan_file(self, kind: RepairKind) -> None:
        """Write the kind's file if it is wanted and differs, and remove any other of that kind."""
        present = self.present
        repairs = self._repairs_using(kind)
        existing = [path for path in self.target.own_paths if kind_of(path) is kind]
        # An undo leaves alone a file that is for none of its rules.
        rules = {rule for path in existing for rule in rules_in(present.file(path).text)}
        is_unconcerned = self.undone is not None and rules.isdisjoint(self.undone)
        if is_unconcerned or (repairs and present.blocking(kind)):
            self._paths[kind] = existing
            return
        self._paths[kind] = [kind.path(self.target)] if repairs else []
        for path in self._paths[kind]:
            found, text = present.file(path), file_text(kind, repairs, self.target)
            if _differs(found.text, text):
                self.actions.append(file_action(found, text))
        for path in existing:
            if path not in self._paths[kind] and present.file(path).status == "ours":
                self.actions.append(file_action(present.file(path), None))

    def _plan_link(self) -> None:
        """Enable the boot unit after it is written, and disable it before it is removed."""
        link, unit = self.present.link, self.present.file(units.FIX)
        if self._paths[BOOT]:
            self._paths[BOOT].append(UNIT_LINK)
            if link.status == "absent" and self._repairs_using(BOOT):
                self.actions.append(link_action(link, units.link_text(units.FIX)))
        elif link.status == "ours" and unit.status != "foreign":
            self.actions.insert(0, link_action(link, None))

    def _stale(self) -> list[Generated]:
        """Return what must be generated anew, for this run's changes or for earlier ones."""
        changed = [
            action.target
            for action in self.actions
            if settings_lines(_text(action.before)) != settings_lines(_text(action.after))
        ]
        changed += self._lost_files
        kinds = [kind_of(path) for path in changed]
        stale = {*self.present.state.stale, *(kind.generates for kind in kinds if kind)}
        if {*self._grubby_args} != {*self.target.grubby_args}:
            stale.add("grub")
        generated = [kind.generates for kind in all_kinds() if kind.generates]
        return [name for name in generated if name in stale]

    def _files_no_longer_ours(self) -> list[str]:
        """Return the files that the journal knows, and that someone has removed or replaced."""
        entries = self.present.journal.entries if self.present.journal else []
        recorded = [entry.target for entry in entries if is_path_of_fix(entry.target)]
        return [
            path for path in recorded if path != UNIT_LINK and path not in self.target.own_paths
        ]

    def _wanted_grubby_args(self) -> list[str]:
        """Return the arguments that grubby should have added for us."""
        if loader_for(self.target) is not GRUBBY:
            return []
        return GRUBBY.ours_among(KERNEL.all_words(self.repairs), self.target)

    def _changing_args(self) -> list[str]:
        """Return the kernel arguments that may come or go. No other one may."""
        repairs = [*self.present.state.repairs, *self.present.repairs, *self.repairs]
        # A drop-in that someone has edited or removed has left its arguments in the boot menu.
        entries = self.present.journal.entries if self.present.journal else []
        texts = [_text(entry.after) for entry in entries if kind_of(entry.target) is KERNEL]
        paths = [path for path in self.target.own_paths if kind_of(path) is KERNEL]
        texts += [self.present.file(path).text for path in paths]
        repairs += [Repair("", settings_in(KERNEL.name, text or "")) for text in texts]
        words = *KERNEL.all_words(repairs), *removed_arguments(repairs), *self.target.grubby_args
        return list(dict.fromkeys([*self.present.state.changing_args, *words]))

    def _menu_update(self) -> list[Rebuild]:
        """Return the update of the boot menu, if it is stale and the boot loader has a tool."""
        loader = loader_for(self.target)
        added = self._grubby_args
        removed = [word for word in self.target.grubby_args if word not in added]
        commands = loader.commands(added, removed)
        if "grub" not in self.stale or not commands:
            return []
        # If someone has edited our file, we do not know which arguments to expect.
        expected = [] if self.present.blocking(KERNEL) else self.repairs
        wanted, unwanted = KERNEL.all_words(expected), removed_arguments(expected)
        return [UpdateMenu(commands, loader, self.target, self._changing_args(), wanted, unwanted)]

    def _kernels_with_our_options(self) -> list[str]:
        """Return the kernels whose image we have built, or that was built since our file was."""
        kernels = [*self.present.state.kernels]
        paths = [path for path in self.target.own_paths if kind_of(path) is MODULE]
        if paths and self.present.journal:
            root = self.present.journal.root
            since = min(os.lstat(root.path(path)).st_mtime for path in paths)
            for version, image in initramfs.images(root).items():
                if os.lstat(root.path(image)).st_mtime > since:
                    kernels.append(version)
        return list(dict.fromkeys(kernels))

    def _image_rebuilds(self) -> list[Rebuild]:
        """Return the rebuilds of the initramfs, if it is stale and the host has a tool for it.

        A repair needs the next kernel's image. An undo needs every image that has the option.
        """
        tool, files = initramfs.tool_of(self.target.host), self.target.files
        if "initramfs" not in self.stale or not tool:
            return []
        images, kernels = initramfs.images(files), initramfs.next_kernels(self.target.host, files)
        if self.is_undo:
            kernels += [version for version in self._kernels if version in images]
        if not kernels:
            return [RebuildImage(initramfs.commands(tool), "", "")]
        return [
            RebuildImage(
                initramfs.commands(tool, version, images[version]), images[version], version
            )
            for version in dict.fromkeys(kernels)
        ]

    def _recorded_repairs(self) -> list[Repair]:
        """Return the repairs with their paths, and with the boot in which each last changed."""
        this_boot = self.target.files.read(BOOT_ID) or ""
        written = {action.target for action in self.actions if action.after is not None}
        recorded = []
        for repair in self.repairs:
            paths = [path for kind in kinds_in(repair.settings) for path in self._paths[kind]]
            is_new = repair not in self.present.repairs
            is_rewritten = not self.is_undo and not written.isdisjoint(paths)
            boot_id = this_boot if is_new or is_rewritten else repair.boot_id
            recorded.append(structs.replace(repair, boot_id=boot_id, paths=paths))
        return recorded

    def _state(self, pending: Sequence[Rebuild]) -> State:
        """Return the journal's state while some rebuilds have yet to be made."""
        generated = {rebuild.generates for rebuild in pending}
        state = State(self._recorded_repairs(), [name for name in self.stale if name in generated])
        state.grubby_args = self._grubby_args
        if "grub" in state.stale:
            state.grubby_args = list(dict.fromkeys([*self.target.grubby_args, *state.grubby_args]))
            state.changing_args = self._changing_args()
        if "initramfs" in state.stale or self._paths[MODULE]:
            rebuilt = [
                rebuild.version
                for rebuild in self.rebuilds
                if isinstance(rebuild, RebuildImage) and rebuild.version
            ]
            state.kernels = list(dict.fromkeys([*self._kernels, *rebuilt]))
        return state

    @property
    def has_work(self) -> bool:
        """Whether a file, a generated file or the journal would change."""
        is_recorded = self._state(pending=[]) == self.present.state and not self._lost_files
        return bool(self.actions or self.rebuilds or not is_recorded)

    def describe(self, plan: FixPlan) -> None:
        """Put what is to be done into the plan."""
        for action in self.actions:
            is_link = action.kind == Symlink.kind
            before, after = _text(action.before), _text(action.after)
            kind = BOOT if is_link else kind_of(action.target)
            if is_link:
                rules = [repair.rule for repair in self._repairs_using(BOOT)]
            else:
                rules = rules_in(after or before)
            when = kind.takes_effect if kind and after else "At the next boot"
            plan.files.append(PlannedFile(action.target, before, after, rules, when, is_link))
        plan.files.sort(key=lambda file: file.path)
        plan.commands = [
            shlex.join(command) for rebuild in self.rebuilds for command in rebuild.commands
        ]
        if "initramfs" in self.stale and not initramfs.tool_of(self.target.host):
            plan.notes.append(_REBUILD_BY_HAND)

    def make(self, journal: OwnedJournal) -> None:
        """Write the files and run the tools. If anything fails, put all back and raise."""
        old_state = journal.state
        self._write_files(journal)
        try:
            run_all(journal.root, self.rebuilds)
        except (PreflightError, KeyboardInterrupt) as error:
            journal.required = False  # a full disk must not stop the way back
            try:
                write_files(journal, opposite(self.actions))
            except PreflightError as second:
                raise NotPutBack(second.message) from None
            if not isinstance(error, NotPutBack):
                self._finish(journal, old_state, failed=True)
            raise
        self._finish(journal, self._state(pending=[]))

    def take_back(self, journal: OwnedJournal) -> list[PreflightError]:
        """Remove the files, and run each tool that can run. Return why the others could not.

        Those stay pending in the journal, and what they would have rebuilt stays as it was.
        """
        self._write_files(journal)
        failures: dict[Rebuild, PreflightError] = {}
        for rebuild in self.rebuilds:
            try:
                rebuild.check_beforehand(journal.root)
                run_all(journal.root, [rebuild])
            except ChangeError as error:
                failures[rebuild] = error
        self._finish(journal, self._state(pending=list(failures)))
        return list(failures.values())

    def _write_files(self, journal: OwnedJournal) -> None:
        """Record every rebuild as pending, and change the files. On failure, restore the state."""
        old_state = journal.state
        journal.state = self._state(pending=self.rebuilds)
        try:
            write_files(journal, self.actions)
        except PreflightError:
            self._finish(journal, old_state, failed=True)
            raise

    def _finish(self, journal: OwnedJournal, state: State, failed: bool = False) -> None:
        """Record the state, and forget the files that are gone."""
        now = Present(self.target.host, journal)
        ours = set(now.target.own_paths)
        if now.link.status == "ours":
            ours.add(UNIT_LINK)
        if failed:  # a file that someone has removed still calls for its tool
            ours.update(self._lost_files)
        recorded = [entry.target for entry in journal.entries if is_path_of_fix(entry.target)]
        journal.state = state
        journal.required = False  # at worst, the next run repeats a tool
        with contextlib.suppress(PreflightError):
            tidy(journal, [path for path in recorded if path not in ours])


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _differs(present: str | None, wanted: str) -> bool:
    """Return whether a file must be written.

    A file of release 0.2.0 has no records, and is not rewritten only to add them.
    """
    if present is None or records_in(present):
        return present != wanted
    has_same_rules = rules_in(present) == rules_in(wanted)
    return not has_same_rules or settings_lines(present) != settings_lines(wanted)
