"""The list of the kinds of repair, and what holds across them."""

import importlib
from collections.abc import Sequence

from preflight.model.repair import REGISTRY, Repair, Settings
from preflight.repairs.kind import RepairKind

# Each is a field of `Settings`, and a module of this package whose `KIND` handles that field.
# A report imports only the kinds that its advice needs.
KINDS = ("kernel", "module", "sysctl", "udev", "boot")


def _kind(name: str) -> RepairKind:
    """Import the module of this name, and return its kind of repair."""
    kind: RepairKind = importlib.import_module(f"preflight.repairs.{name}").KIND
    return kind


def all_kinds() -> list[RepairKind]:
    """Return every kind of repair."""
    return [_kind(name) for name in KINDS]


def kinds_in(settings: Settings) -> list[RepairKind]:
    """Return the kinds that the settings use."""
    return [_kind(name) for name in KINDS if getattr(settings, name)]


def kind_of(path: str) -> RepairKind | None:
    """Return the kind that one of our files holds."""
    return next((kind for kind in all_kinds() if kind.is_own_path(path)), None)


def is_path_of_fix(path: str) -> bool:
    """Return whether a path in the journal belongs to `fix`, and not to `install`."""
    from preflight import units

    return kind_of(path) is not None or path in units.links_of(units.FIX)


def needs_reboot(settings: Settings) -> bool:
    """Return whether some of the settings can take effect only at the next boot."""
    return any(kind.name != "boot" and not kind.at_once(settings) for kind in kinds_in(settings))


def describe(settings: Settings) -> str:
    """Return the settings in words."""
    return " and ".join(phrase for kind in kinds_in(settings) for phrase in kind.describe(settings))


def effects(settings: Settings) -> set[str]:
    """Return the single things that the settings do. Two repairs that share one overlap."""
    return {f"{kind.name} {effect}" for kind in all_kinds() for effect in kind.effects(settings)}


def conflict(settings: Settings, others: Sequence[Repair]) -> str | None:
    """Return a step by hand if another repair sets one of these things to another value."""
    for other in others:
        if clashes := _clashes(settings, other.settings):
            return f"The repair of {other.rule} sets {min(clashes)} otherwise. Undo that first."
    return None


def _clashes(ours: Settings, theirs: Settings) -> set[str]:
    """Return the kernel arguments, module options and sysctls on which two repairs disagree."""
    clashes = set(ours.kernel) & set(theirs.replaces)
    clashes |= set(ours.replaces) & set(theirs.kernel)
    their_values = dict(word.split("=", 1) for word in (*theirs.module, *theirs.sysctl))
    for word in *ours.module, *ours.sysctl:
        name, value = word.split("=", 1)
        # The keys of RegistryDwords are merged, so two values of it do not clash.
        if name in their_values and their_values[name] != value and name != REGISTRY:
            clashes.add(name)
    return clashes
