"""Put the gate in front of services, containers or the boot, or take it away."""

import os
import re
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from preflight import units
from preflight.app.gate import trusted_judge
from preflight.app.next_start import warnings_of_a_block
from preflight.app.options import Options, Say
from preflight.change import cdi
from preflight.change.gates import (
    GateChanges,
    Gates,
    Installed,
    carry_out,
    plan_install,
    plan_uninstall,
)
from preflight.change.kinds.file import Symlink
from preflight.change.lasting.present import Present, file_text
from preflight.change.owned.journal import OwnedJournal
from preflight.change.program import check_program, program
from preflight.config.trust import require_trusted
from preflight.errors import ChangeError, InputError, PreflightError
from preflight.files import DEFAULT_CONFIG
from preflight.model.fabric import Fabric
from preflight.model.host import Host
from preflight.model.plan import FileChange, Installation
from preflight.model.site import gpu_names, is_gpu_name
from preflight.repairs.boot import KIND as BOOT
from preflight.sources.sysfs.pci import read_pci
from preflight.sources.sysfs.root import Root
from preflight.sources.systemd import is_unknown_unit, unit_name
from preflight.sources.tool import run_tool

_HOW_TO_GATE = (
    f"A container is gated once it has the device. In its compose file: devices: [{cdi.DEVICE}]",
    f"Or for `docker run` and `podman run`: --device {cdi.DEVICE}",
    "A container that is blocked at boot or at a restart stays down. Once the host is repaired, "
    "start it with `docker start` or `docker compose up`.",
)
_WHY_THE_SPEC_STAYS = (
    f"Only you can remove {cdi.DEVICE} from your compose files and commands. So that "
    f"their containers still start, {cdi.SPEC} stays, with a device that does nothing. "
    "Once they are recreated without it, delete that file, and run this again."
)
_START_OF_A_UUID = r"(?i)(gpu-)?[0-9a-f]{2,8}(-[0-9a-f]{4}[0-9a-f-]*)?"


class Wanted(NamedTuple):
    """What the flags of `install` name."""

    services: Sequence[str] = ()
    at_boot: bool = False
    containers: bool = False
    timer: bool = False
    textfile: str | None = None
    refresh: bool = False  # bring the gates that are installed up to date


def install(
    options: Options, wanted: Wanted, remove: bool, dry_run: bool, say: Say
) -> Installation:
    """Install the gates that are named. With `remove`, remove them, or all if none is named."""
    root = Root(options.sysroot or "/")
    journal = OwnedJournal.load(root, required=not remove, pass_over_damage=remove)
    installed = Installed(root)
    notes: list[str] = []
    gates = _named_gates(installed, wanted)
    if not (gates or remove or wanted.refresh):
        if not dry_run:
            hint = "Add --before vllm.service, --containers, --at-boot or --timer."
            raise InputError("no service is named", hint)
        gates = Gates(["vllm.service"])  # as an example
    config = os.path.abspath(options.config or installed.config or DEFAULT_CONFIG)

    if remove:
        removes_container_gate = gates.containers or not gates
        spec_stays = removes_container_gate and installed.files[cdi.SPEC].was_written_by_us
        changes = plan_uninstall(installed, gates, spec_stays and _device_in_use(root))
        if spec_stays:
            notes.append(_WHY_THE_SPEC_STAYS)
    else:
        changes = GateChanges()
        if gates or installed.gates:
            changes = _plan_gates(installed, gates, config, notes)
        if wanted.refresh:
            _refresh_fix_unit(journal, changes)
        if gates or changes.actions:
            _check_program(dry_run, notes)
        notes += _notes_on(root, gates)

    if not dry_run and (changes.actions or changes.old_metrics or journal.is_on_disk):
        with journal.locked(say):
            carry_out(journal, changes)
    if not remove:
        notes += _warnings_for_next_start(root, gates, config)
    return _describe(changes, notes)


def _named_gates(installed: Installed, wanted: Wanted) -> Gates:
    """Return the gates that the flags name."""
    services = [unit_name(name, template=True) for name in wanted.services]
    for name in services:
        if re.match(r"preflight(@|-(boot|fix|check|containers|driver)\.)", name):
            raise InputError(f"{name} is a unit of this program", "Name the server's service.")
    if wanted.textfile and not re.fullmatch(r"(/\w[\w.@+-]*){2,}\.prom", wanted.textfile, re.ASCII):
        hint = "Give a whole path that ends in .prom, of letters, digits and . _ - + @"
        raise InputError(f"{wanted.textfile!r} cannot be the file for the metrics", hint)
    textfile = wanted.textfile or ""
    if wanted.timer and not textfile:
        textfile = installed.gates.metrics_file or _default_textfile(installed.root)
    return Gates(services, wanted.at_boot, wanted.containers, textfile)


def _default_textfile(root: Root) -> str:
    """Return a file for the metrics, in a folder of node_exporter's that exists if there is one."""
    existing = [folder for folder in units.TEXTFILE_FOLDERS if root.exists(folder)]
    folder = existing[0] if existing else units.TEXTFILE_FOLDERS[0]
    return f"{folder}/preflight.prom"


def _plan_gates(installed: Installed, gates: Gates, config: str, notes: list[str]) -> GateChanges:
    """Check the config or plan a new one, and plan the gates that will read it."""
    root = installed.root
    gpus = None  # the count that a new config will expect
    require_trusted(root.path(config), root.prefix)
    if installed.config not in (None, config):
        notes.append(f"Every gate now reads {config}, and no longer {installed.config}.")
    if os.path.lexists(root.path(config)):
        notes += [f"{config} exists, and is left alone.", *_check_config(root, config)]
    else:
        host = Host()
        read_pci(host, root)
        gpus = len(Fabric(host).gpus)
        if not gpus:
            gpus = 1
            notes.append("No GPU was found, so the config expects one, and the gate will fail.")
    return plan_install(installed, gates, program(), config, gpus)


def _refresh_fix_unit(journal: OwnedJournal, changes: GateChanges) -> None:
    """Make the boot unit of `fix` run this program, with the repairs that it has."""
    present = Present(Host(), journal)
    repairs = [repair for repair in present.repairs if repair.settings.boot]
    if repairs:
        text = file_text(BOOT, repairs, present.target)
        changes.write(present.file(units.FIX), text, asked_for=False)


def _check_program(dry_run: bool, notes: list[str]) -> None:
    """Refuse a program that others could change. A dry run without root only notes that."""
    try:
        check_program(program())
    except ChangeError as error:
        if not dry_run or os.geteuid() == 0:
            raise
        notes.append(f"As root, this would be {error.in_one_line()}")


def _notes_on(root: Root, gates: Gates) -> list[str]:
    """Return what the operator should know about the gates that were asked for."""
    notes = []
    if gates.services:
        notes.append(f"The gate runs at the next start of {', '.join(gates.services)}.")
    unknown = [name for name in gates.services if root.is_live and is_unknown_unit(name)]
    if unknown:
        notes.append(f"systemd has no {', '.join(unknown)} so far. Check the name.")
    if gates.at_boot:
        notes.append(
            "The host is checked at each boot. To do it now:\n$ sudo systemctl start preflight-boot"
        )
    if path := gates.metrics_file:
        notes.append(f"The host is checked every ten minutes, and the metrics go to {path}.")
    if gates.containers:
        notes += [*_HOW_TO_GATE, *_docker_notes(root)]
    return notes


def _warnings_for_next_start(root: Root, gates: Gates, config: str) -> list[str]:
    """Return a warning if a gate that was just asked for would block its server."""
    path = root.path(config) if root.exists(config) else None  # a dry run has written none
    options = Options(sysroot=root.prefix, config=path)
    try:
        return warnings_of_a_block(options, gates.services, gates.containers)
    except PreflightError as error:
        return [f"It is not known whether the next start would pass: {error.message}."]


def _describe(changes: GateChanges, notes: list[str]) -> Installation:
    """Return the changes as the record that is shown to the operator."""
    installation = Installation(notes=notes)
    for action in changes.actions:
        if action.after is None:
            change = FileChange("remove", action.target)
        elif action.kind == Symlink.kind:
            change = FileChange("link", action.target, str(action.after))
        else:
            change = FileChange("write", action.target, str(action.after))
        installation.actions.append(change)
    if changes.old_metrics:
        installation.actions.append(FileChange("remove", changes.old_metrics))
    for found in changes.left_alone:
        installation.notes.append(f"{found.why_it_stays()} That file is left as it is.")
        if found.status == "edited":
            installation.kept.append(found.path)
    return installation


def _device_in_use(root: Root) -> bool:
    """Return whether a Docker container has the gate's device. Without an answer, assume so."""
    if not (root.is_live and shutil.which("docker")):
        return False
    containers = run_tool(["docker", "ps", "-aq"], 10)
    if containers is None:
        return True
    if not containers:
        return False
    command = ["docker", "inspect", "--format", "{{.HostConfig.DeviceRequests}}"]
    devices = run_tool([*command, *containers.split()], 10)
    return not devices or cdi.DEVICE in devices


def _docker_notes(root: Root) -> list[str]:
    """Return a note unless Docker is seen to read CDI specs from /etc/cdi.

    The daemon is only asked. To configure and restart it is left to the operator.
    """
    spec_folders = None
    if root.is_live:
        if not shutil.which("docker"):
            return []
        spec_folders = run_tool(["docker", "info", "--format", "{{json .CDISpecDirs}}"], 10)
    if not spec_folders:
        state = "Docker was not seen to read /etc/cdi"
    elif os.path.dirname(cdi.SPEC) in spec_folders:
        return []
    else:
        state = "This Docker does not read /etc/cdi"
    return [
        f"{state}, and without that a container with the device does not start. "
        'Docker 28.2 and later do by default; 25 and later with "features": {"cdi": true} in '
        "/etc/docker/daemon.json. That takes a restart of Docker, which stops its containers, "
        "and so is left to you."
    ]


def _check_config(root: Root, path: str) -> Sequence[str]:
    """Load all that the gate will load, so that a mistake shows now. Return the config's notes."""
    request = trusted_judge(Options(sysroot=root.prefix, config=root.path(path)), None).request
    config = request.config
    gpu_lists = [config.gpus, *(service.gpus for service in config.services.values())]
    for gpus in gpu_lists:
        if not gpus:
            continue
        for name in gpu_names(gpus):
            if not (is_gpu_name(name) or re.fullmatch(_START_OF_A_UUID, name)):
                raise InputError(f"{path}: {name} is no GPU", "Give indices, addresses or UUIDs.")
    return request.config_file.notes
