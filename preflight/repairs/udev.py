"""udev rules."""

from collections.abc import Sequence

from preflight.model.repair import Repair, Settings
from preflight.repairs.kind import RepairKind
from preflight.repairs.target import Target


class UdevRules(RepairKind):
    """Each word is a whole rule."""

    name = "udev"
    folder = "/etc/udev/rules.d"
    suffix = "rules"

    def describe(self, settings: Settings) -> list[str]:
        """Say only that there is a rule, since one is too long to quote."""
        return ["a udev rule"]

    def lines(self, repairs: Sequence[Repair], target: Target) -> list[str]:
        """Return the rules."""
        return self.all_words(repairs)


KIND = UdevRules()
