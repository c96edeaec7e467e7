"""Options of kernel modules, in modprobe.d."""

import os
import re
from collections.abc import Sequence

from preflight.model.cmdline import parse_cmdline
from preflight.model.host import Host
from preflight.model.repair import OWN_FILE, REGISTRY, Repair, Settings
from preflight.repairs import initramfs
from preflight.repairs.kind import RepairKind, write_command
from preflight.repairs.loaders import with_sudo
from preflight.repairs.target import Target


class ModuleOptions(RepairKind):
    """Each word is MODULE.OPTION=VALUE."""

    name = "module"
    folder = "/etc/modprobe.d"
    suffix = "conf"
    takes_effect = "When the module is next loaded, which a reboot does"
    generates = "initramfs"

    def describe(self, settings: Settings) -> list[str]:
        """Name each option."""
        return [f"the module option {word.partition('.')[2]}" for word in settings.module]

    def effects(self, settings: Settings) -> set[str]:
        """Count each key of RegistryDwords as an option of its own."""
        effects: set[str] = set()
        for word in settings.module:
            name, _, value = word.partition("=")
            values = value.split(";") if name == REGISTRY else [value]
            effects.update(f"{name}={each}" for each in values)
        return effects

    def lines(self, repairs: Sequence[Repair], target: Target) -> list[str]:
        """Return an `options` line for each option."""
        return _options_lines(target.host, self.all_words(repairs))

    def other_files(self, target: Target) -> list[str]:
        """Add the files that captures name."""
        named = [option.file for option in target.host.driver.modprobe or ()]
        return [*super().other_files(target), *named]

    def obstacle(self, settings: Settings, target: Target) -> str | None:
        """Return a step by hand where a later file or the kernel command line sets the option."""
        ours = os.path.basename(self.path(target))
        wanted = dict(word.split("=", 1) for word in settings.module)
        for option in target.host.driver.modprobe or ():
            name = f"{option.module}.{option.name}"
            if name in wanted and os.path.basename(option.file) > ours:
                return (
                    f"{option.file} sets {option.name}, and is read last. "
                    f"Give it {wanted[name]} there."
                )
        booted = dict(parse_cmdline(target.host.cmdline or ""))
        for name, value in wanted.items():
            if name in booted and booted[name] != value:
                return (
                    f"The kernel command line sets {name}, which outranks modprobe.d. "
                    f"Give it {value} there, or take it off and run this again."
                )
        return None

    def by_hand(self, rule: str, settings: Settings, host: Host) -> list[str]:
        """Return the steps that write a drop-in, and rebuild the initramfs."""
        write = write_command(
            _options_lines(host, settings.module), f"{self.folder}/zz-{rule}.conf"
        )
        if tool := initramfs.tool_of(host):
            return [write, *with_sudo(initramfs.commands(tool))]
        return [write, "Rebuild the initramfs, which keeps its own copy of modprobe.d."]


def _site_registry(host: Host) -> str:
    """Return the site's RegistryDwords: those of its last `options` line, or the loaded ones."""
    if host.driver.modprobe is None:
        return (host.driver.params or {}).get("RegistryDwords", "")
    lines = [
        option.value
        for option in host.driver.modprobe
        if f"{option.module}.{option.name}" == REGISTRY and not re.fullmatch(OWN_FILE, option.file)
    ]
    return lines[-1] if lines else ""


def _merged_registry(earlier: str, later: str) -> str:
    """Return both lists of RegistryDwords as one. Where a key is in both, the later value wins."""
    entries = re.sub(r'[ "\\]', "", f"{earlier};{later}").split(";")
    by_key = {entry.partition("=")[0].lower(): entry for entry in entries if entry}
    return ";".join(by_key.values())


def _options_lines(host: Host, options: list[str]) -> list[str]:
    """Return the `options` lines. The last RegistryDwords wins, so ours has the site's keys."""
    values: dict[str, str] = {}
    for word in options:
        name, _, value = word.partition("=")
        if name == REGISTRY:
            value = _merged_registry(values.get(name, _site_registry(host)), value)
        values[name] = value
    lines = []
    for name, value in values.items():
        module, _, option = name.partition(".")
        if name == REGISTRY or ";" in value:
            value = f'"{value}"'
        lines.append(f"options {module} {option}={value}")
    return lines


KIND = ModuleOptions()
