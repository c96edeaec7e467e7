"""What a finding says of its repair. The steps come from the same recipes that `fix` follows."""

from msgspec import Struct, structs

from preflight.model.host import Host
from preflight.model.repair import RepairSpec, Settings
from preflight.repairs.kernel import KIND as KERNEL
from preflight.repairs.kinds import describe, kinds_in, needs_reboot
from preflight.repairs.loaders import LOADERS, loader_of
from preflight.repairs.target import Target


class LastingRemedy(Struct, frozen=True):
    """How to make a repair that outlasts a reboot."""

    with_fix: str
    by_hand: str = ""  # the same steps, for someone who does not have this program


def remedy_of(rule: str, spec: RepairSpec, settings: Settings, host: Host) -> LastingRemedy:
    """Return the lines that tell how to make a repair, with `fix` and without it."""
    if spec.disputed:
        lead = "Sources disagree on this repair. To try it"
    else:
        lead = "To repair it for good"
    if settings.kernel:
        obstacles = [KERNEL.obstacle(settings, Target(each)) for each in _could_be(host)]
        if all(obstacles):  # `fix` would only print these steps
            return LastingRemedy(f"{lead}, from the next boot:\n{obstacles[0]}")
    means = "" if settings.boot else f", with {describe(settings)}"
    when = ", from the next boot" if needs_reboot(settings) else ""
    by_hand = []
    for each in _could_be(host):
        if steps := _steps(rule, settings, each):
            loader = loader_of(each)
            where = f", {loader.where}" if loader.is_automatic else ""
            by_hand += [f"Or by hand{where}:", *steps]
    return LastingRemedy(f"{lead}{means}{when}:\n$ sudo preflight fix {rule}", "\n".join(by_hand))


def _steps(rule: str, settings: Settings, host: Host) -> list[str]:
    """Return the steps by hand, or none if they would make only a part of the repair."""
    by_kind = [kind.by_hand(rule, settings, host) for kind in kinds_in(settings)]
    return [step for steps in by_kind for step in steps] if all(by_kind) else []


def _could_be(host: Host) -> list[Host]:
    """Return the host or, where nothing shows what it runs, one host for each usual family."""
    if host.distribution or host.boot_tools or loader_of(host) is not LOADERS["unknown"]:
        return [host]
    return [structs.replace(host, distribution=family) for family in ("debian", "rhel")]
