"""Read what `tune` has measured on this host."""

from preflight.errors import InputError
from preflight.model.host import Host, Unread
from preflight.model.tuning import RESULTS
from preflight.sources.sysfs.root import BOOT_ID, Root


def read_trials(host: Host, root: Root) -> None:
    """Add the results of this boot. Older ones may be of a host that has since been repaired."""
    if not (text := root.read(RESULTS)):
        return
    from preflight.sources.parsers.tuning import measured_trials, parse_tuning

    try:
        tuning = parse_tuning(text)
        if tuning.boot_id == (root.read(BOOT_ID) or ""):
            host.trials = measured_trials(tuning)
    except InputError:
        host.unread["trials"] = Unread(f"{RESULTS} is damaged, and is left out.")
