"""Kernel arguments. How one is added is the boot loader's recipe, in `loaders`."""

import re
from collections.abc import Sequence

from msgspec import structs

from preflight.model.host import Host
from preflight.model.repair import Repair, Settings
from preflight.repairs.kind import RepairKind
from preflight.repairs.loaders import GRUBBY, UPDATE_GRUB, Loader, also_remove, loader_of
from preflight.repairs.target import Target

PASSTHROUGH = "iommu=pt"


def loader_for(target: Target) -> Loader:
    """Return the boot loader. If one has made a change for us, only that one can undo it."""
    if target.grubby_args or GRUBBY.NOTE in target.own_paths:
        return GRUBBY
    if any(path.startswith(UPDATE_GRUB.FOLDER) for path in target.own_paths):
        return UPDATE_GRUB
    return loader_of(target.host)


def removed_arguments(repairs: Sequence[Repair]) -> list[str]:
    """Return the site's arguments that the repairs take off the command line."""
    return list(dict.fromkeys(word for repair in repairs for word in repair.settings.replaces))


def replacing_only_what_is_there(settings: Settings, target: Target) -> Settings:
    """Narrow `replaces` to the arguments that the host has now, and that the user sees go."""
    present = loader_for(target).configured_arguments(target)
    present.update((target.host.cmdline or "").split())
    replaces = [word for word in settings.replaces if word in present]
    return structs.replace(settings, replaces=replaces)


class KernelArguments(RepairKind):
    """`kernel` adds arguments, and `replaces` takes off those that would undo them."""

    name = "kernel"
    folder = UPDATE_GRUB.FOLDER
    suffix = "cfg"
    generates = "grub"

    def describe(self, settings: Settings) -> list[str]:
        """Name each argument."""
        return [f"the kernel argument {word}" for word in settings.kernel]

    def lines(self, repairs: Sequence[Repair], target: Target) -> list[str]:
        """Return GRUB's drop-in, or the list of what grubby adds for us."""
        loader = loader_for(target)
        added = self.all_words(repairs)
        if loader is GRUBBY:
            added = GRUBBY.ours_among(added, target)
        return loader.lines(added, removed_arguments(repairs))

    def own_paths(self, target: Target) -> list[str]:
        """Add the list of grubby's arguments."""
        return [*super().own_paths(target), GRUBBY.NOTE]

    def is_own_path(self, path: str) -> bool:
        """Accept the list of grubby's arguments too."""
        return path == GRUBBY.NOTE or super().is_own_path(path)

    def path(self, target: Target) -> str:
        """Return the file that goes with the boot loader."""
        return GRUBBY.NOTE if loader_for(target) is GRUBBY else super().path(target)

    def obstacle(self, settings: Settings, target: Target) -> str | None:
        """Return the loader's own steps, or ask for a list like iommu=nopt,strict to be split."""
        if step := loader_for(target).obstacle(settings, target):
            return step
        for unwanted in settings.replaces:
            name, _, value = unwanted.partition("=")
            for word in (target.host.cmdline or "").split():
                if word.startswith(f"{name}=") and "," in word and value in re.split("[=,]", word):
                    return f"Take {value} out of the kernel argument {word}, and run this again."
        return None

    def by_hand(self, rule: str, settings: Settings, host: Host) -> list[str]:
        """Return the boot loader's recipe."""
        return [*loader_of(host).by_hand(rule, settings.kernel), *also_remove(settings, host)]


KIND = KernelArguments()
