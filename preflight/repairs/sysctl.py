"""Kernel settings, in sysctl.d."""

import re
from collections.abc import Sequence

from preflight.model.repair import Repair, Settings
from preflight.model.site import ApplyRequest
from preflight.repairs.kind import RepairKind
from preflight.repairs.target import Target


class Sysctls(RepairKind):
    """Each word is KEY=VALUE."""

    name = "sysctl"
    folder = "/etc/sysctl.d"
    suffix = "conf"

    def describe(self, settings: Settings) -> list[str]:
        """Name each setting."""
        return [f"the sysctl {word}" for word in settings.sysctl]

    def lines(self, repairs: Sequence[Repair], target: Target) -> list[str]:
        """Return a line for each setting."""
        return [word.replace("=", " = ", 1) for word in self.all_words(repairs)]

    def doubts(self, settings: Settings, target: Target) -> list[str]:
        """Name what /etc/sysctl.conf sets otherwise. We outrank it at boot, but not afterwards."""
        text = target.files.read("/etc/sysctl.conf") or ""
        theirs = dict(re.findall(r"(?m)^\s*-?([\w./-]+)\s*=\s*(.*?)\s*$", text))
        notes = []
        for word in settings.sysctl:
            key, _, value = word.partition("=")
            if key in theirs and theirs[key] != value:
                notes.append(
                    f"/etc/sysctl.conf sets {key} otherwise, which `sysctl -p` would bring back. "
                    "Remove that."
                )
        return notes

    def at_once(self, settings: Settings) -> ApplyRequest | None:
        """Offer only the setting that `apply` knows, and so can revert."""
        return ApplyRequest(numa=True) if settings.sysctl == ["kernel.numa_balancing=0"] else None


KIND = Sysctls()
