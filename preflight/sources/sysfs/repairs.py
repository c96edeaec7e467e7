"""Read which rules `fix` has repaired, from the journal of our files."""

import msgspec
from msgspec import Struct

from preflight.model.host import Host
from preflight.model.owned import JOURNAL, JOURNAL_OF_0_2_0, is_unedited
from preflight.model.repair import REGISTRY, Repair
from preflight.sources.sysfs.root import BOOT_ID, Root


class _State(Struct):
    repairs: list[Repair] = []


class _Journal(Struct):
    state: _State


def read_repairs(host: Host, root: Root) -> None:
    """Add the repairs whose files are intact. A damaged journal is left for `fix` to report."""
    text = root.read(JOURNAL) or root.read(JOURNAL_OF_0_2_0) or ""
    try:
        repairs = msgspec.json.decode(text, type=_Journal).state.repairs
    except msgspec.DecodeError:
        return
    this_boot = root.read(BOOT_ID) or ""
    registry = []
    for repair in repairs:
        if all(is_unedited("fix", f"{root.read(path)}\n") for path in repair.paths):
            host.repairs[repair.rule] = "pending" if repair.boot_id == this_boot else "booted"
            if repair.scope and repair.scope.devices:
                host.repaired_devices[repair.rule] = repair.scope.devices
            options = (word.partition("=") for word in repair.settings.module)
            registry += [value for name, _, value in options if name == REGISTRY]
    host.repaired_registry = ";".join(registry) or None
