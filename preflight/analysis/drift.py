"""What has changed since the baseline."""

from collections import defaultdict

from preflight.analysis.compare import compare
from preflight.analysis.compare_rates import compare_two
from preflight.facts.drift import Drift
from preflight.facts.host import HostFacts
from preflight.model.comparison import Difference
from preflight.model.host import Host


def drifts(host: HostFacts, baseline: Host) -> list[Drift]:
    """Return a `Drift` for the host, and one for each GPU or port that has changed."""
    comparison = compare(HostFacts(baseline), host)
    ignored = _outside_the_group(host, comparison.differences)
    changes: dict[str, list[Difference]] = defaultdict(list)
    for change in comparison.differences:
        if change.subject not in ignored:
            changes[change.subject].append(change)
    host_changes = changes.pop("host", [])
    host_changes += compare_two(baseline.rates, host.raw.rates).changed
    unread = [change for change in comparison.unread if change.after is None]
    of_devices = [Drift(subject, found, []) for subject, found in changes.items()]
    return [Drift("host", host_changes, unread), *of_devices]


def _outside_the_group(host: HostFacts, differences: list[Difference]) -> set[str]:
    """Return the addresses of the GPUs and ports that do not concern a chosen group."""
    if not host.group.chosen:
        return set()
    addresses = set()
    for gpu in host.seen_gpus:
        addresses.add(gpu.address)
        addresses.update(bridge.address for bridge in host.fabric.above(gpu.device))
    if host.group.pinned:  # another GPU can come or go without moving the group
        addresses.update(change.subject for change in differences if change.kind == "gpu")
    return addresses - {*map(str, host.group.members), *host.group.below}
