"""What `apply` can set, made to last by a unit that runs it at each boot."""

from collections.abc import Sequence

import msgspec

from preflight import units
from preflight.errors import InputError
from preflight.model.pci import address_order
from preflight.model.repair import Repair, Settings
from preflight.model.site import ApplyRequest
from preflight.repairs.kind import RepairKind
from preflight.repairs.target import Target


def flags_of(settings: Settings) -> list[str]:
    """Return the flags that ask for a change. Release 0.2.0 also stored --gpus and --allow."""
    return [flag for flag in settings.boot if not flag.startswith(("--gpus=", "--allow="))]


def request_of(settings: Settings) -> ApplyRequest | None:
    """Return what the flags ask of `apply`, or None if it does not take them."""
    asked = {}
    for flag in flags_of(settings):
        name, _, value = flag.partition("=")
        asked[name.removeprefix("--").replace("-", "_")] = value or True
    try:
        request = msgspec.convert(asked, ApplyRequest, strict=False)
        request.check()
    except (msgspec.ValidationError, InputError):
        return None
    return request


class BootUnit(RepairKind):
    """Each word is a flag of `apply`."""

    name = "boot"
    folder = units.FOLDER
    suffix = "service"
    takes_effect = "At each boot"

    def describe(self, settings: Settings) -> list[str]:
        """Name the command."""
        return [f"`preflight apply {' '.join(flags_of(settings))}` at each boot"]

    def effects(self, settings: Settings) -> set[str]:
        """Return the flags, whichever devices they are for."""
        return set(flags_of(settings))

    def lines(self, repairs: Sequence[Repair], target: Target) -> list[str]:
        """Return the unit. It has one `apply` for each change, so that each can fail alone.

        Each command names its devices and its overrides, and reads no config. So a boot changes
        what the user agreed to, whatever the config says by then.
        """
        runs: list[tuple[str, ...]] = []
        devices_by_flags: dict[tuple[str, ...], set[str]] = {}
        for repair in repairs:
            if repair.scope is None:  # release 0.2.0 stored its scope among the flags
                runs.append(tuple(repair.settings.boot))
            else:
                allowed = [f"--allow={cause}" for cause in repair.scope.allow]
                flags = (*repair.settings.boot, *allowed)
                devices_by_flags.setdefault(flags, set()).update(repair.scope.devices)
        for flags, addresses in devices_by_flags.items():
            run = list(flags)
            if addresses:
                run.append(f"--devices={','.join(sorted(addresses, key=address_order))}")
            runs.append((*run, "--config=/dev/null"))
        return units.fix_unit(target.program, list(dict.fromkeys(runs)))

    def is_own_path(self, path: str) -> bool:
        """Accept only the unit, whose name is fixed."""
        return path == units.FIX

    def path(self, target: Target) -> str:
        """Return the unit."""
        return units.FIX

    def at_once(self, settings: Settings) -> ApplyRequest | None:
        """Return what the unit will ask for."""
        return request_of(settings)


KIND = BootUnit()
