"""Read the kernel, the CPUs and the memory from /proc and /sys."""

import re

from preflight.model.host import Host
from preflight.model.masking import mask_cmdline
from preflight.model.system import Board, Node, checked_cpu_list, format_cpu_list, parse_cpu_list
from preflight.sources.parsers.board import described
from preflight.sources.parsers.boot import family
from preflight.sources.parsers.cpu import read_cpuinfo
from preflight.sources.sysfs.root import Root

CPUS = "/sys/devices/system/cpu"
NODES = "/sys/devices/system/node"
_CAP_SYS_ADMIN = 21
_CONTAINER_MARKS = "/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io"
NUMA_BALANCING = "/proc/sys/kernel/numa_balancing"


def governor_path(policy: str) -> str:
    """Return the file of a policy's governor. A policy is policyN, or cpuN on an older sysfs."""
    folder = f"cpufreq/{policy}" if policy.startswith("policy") else f"{policy}/cpufreq"
    return f"{CPUS}/{folder}/scaling_governor"


def read_system(host: Host, root: Root) -> None:
    """Put the kernel, the CPUs and the NUMA nodes into the host."""
    host.hostname = root.read("/proc/sys/kernel/hostname")
    version = re.match(r"Linux version (\S+)", root.read("/proc/version") or "")
    host.kernel = root.read("/proc/sys/kernel/osrelease") or (version[1] if version else None)
    if (cmdline := root.read("/proc/cmdline")) is not None:
        host.cmdline = mask_cmdline(cmdline.partition("\n")[0])
    host.board = _board(root)
    host.confined = _is_confined(root)
    host.distribution = family(
        root.read("/etc/os-release") or root.read("/usr/lib/os-release") or ""
    )
    host.numa_balancing = root.integer(NUMA_BALANCING)
    host.cpu = read_cpuinfo(root.read("/proc/cpuinfo") or "") or host.cpu
    _read_presence(host, root)
    _read_frequency(host, root)
    _read_idle(host, root)
    _read_nodes(host, root)
    if root.is_complete:
        host.rdma = bool(root.names("/sys/class/infiniband"))
        if root.exists("/proc/sys/kernel") and not root.exists(NUMA_BALANCING):
            host.lacks.append("numa_balancing")


def _is_confined(root: Root) -> bool:
    """Return whether this is a container in which not even root has the host's CAP_SYS_ADMIN."""
    status = root.read("/proc/self/status") or ""
    sets = {name: int(bits, 16) for name, bits in re.findall(r"Cap(...):\s*([0-9a-f]+)", status)}
    is_root = re.search(r"Uid:\s*\d+\s+0\s", status)
    # The bounding set is the most that sudo could gain.
    within_reach = sets.get("Eff") if is_root else sets.get("Bnd", sets.get("Eff"))
    mounts = root.read("/proc/self/mounts") or root.read("/proc/mounts") or ""
    is_marked = any(map(root.exists, _CONTAINER_MARKS))
    if not (is_marked or re.search(r"(?m)^\S+ /sys sysfs ro\b", mounts)):
        return False
    uid_map = (root.read("/proc/self/uid_map") or "").split()
    if uid_map and uid_map != ["0", "0", "4294967295"]:
        return True  # the capabilities of a user namespace do not reach the hardware
    return within_reach is None or not within_reach >> _CAP_SYS_ADMIN & 1


def _board(root: Root) -> Board | None:
    def dmi(name: str) -> str:
        return root.read(f"/sys/class/dmi/id/{name}") or ""

    return described(
        machine=f"{dmi('sys_vendor')} {dmi('product_name')}",
        name=dmi("board_name"),
        version=dmi("board_version"),
        bios=dmi("bios_version"),
        bios_date=dmi("bios_date"),
    )


def _numbered(root: Root, folder: str, stem: str) -> list[str]:
    """Return a folder's entries of the form STEM0, STEM1 and so on, in numeric order."""
    names = [name for name in root.names(folder) if re.fullmatch(rf"{stem}\d{{1,6}}", name)]
    return sorted(names, key=len)


def _cpu_list(root: Root, path: str) -> str | None:
    """Return a file's list of CPUs or nodes, or None if it is missing or holds anything else."""
    return checked_cpu_list(root.read(path))


def _read_presence(host: Host, root: Root) -> None:
    """Read how many CPUs there are, which are offline, and whether SMT is off."""
    present, online = (_cpu_list(root, f"{CPUS}/{name}") for name in ("present", "online"))
    if present and online:  # the file `offline` also lists CPUs that could be plugged in
        cpus = parse_cpu_list(present)
        host.cpu.present = len(cpus)
        host.cpu.offline = format_cpu_list(list({*cpus} - {*parse_cpu_list(online)}))
    if smt := root.read(f"{CPUS}/smt/control"):
        host.cpu.smt_off = smt in ("off", "forceoff")


def _read_frequency(host: Host, root: Root) -> None:
    """Read the governors, their driver, the energy preferences and the boost."""
    cpu = host.cpu
    policies = _numbered(root, f"{CPUS}/cpufreq", "policy") or _numbered(root, CPUS, "cpu")
    found = {policy: root.read(governor_path(policy)) for policy in policies}
    if any(name and not re.fullmatch("[a-z_]+", name) for name in found.values()):
        return
    # The policy of an offline CPU cannot be read. Any other that cannot may be the slow one.
    offline = {f"policy{number}" for number in parse_cpu_list(cpu.offline or "")}
    has_unread_policy = any(
        policy.startswith("policy") and not found[policy] and root.exists(governor_path(policy))
        for policy in found.keys() - offline
    )
    if has_unread_policy and all(name == "performance" for name in found.values() if name):
        return
    cpu.governors = {policy: name for policy, name in found.items() if name} or None
    if not cpu.governors:
        if root.is_complete and root.exists(CPUS):
            host.lacks.append("cpufreq")
        return
    folders = [governor_path(policy).rpartition("/")[0] for policy in cpu.governors]
    cpu.scaling_driver = root.read(f"{folders[0]}/scaling_driver")
    preferences = {root.read(f"{folder}/energy_performance_preference") for folder in folders}
    cpu.preferences = sorted(filter(None, preferences))
    if (boost := root.integer(f"{CPUS}/cpufreq/boost")) is not None:
        cpu.boost = bool(boost)
    elif (no_turbo := root.integer(f"{CPUS}/intel_pstate/no_turbo")) is not None:
        cpu.boost = not no_turbo


def _read_idle(host: Host, root: Root) -> None:
    """Read the idle states that some CPU may enter, each with its exit latency."""
    driver = root.read(f"{CPUS}/cpuidle/current_driver")
    states: dict[str, int] = {}
    found = False
    for cpu in _numbered(root, CPUS, "cpu"):
        # Here 0 means no limit, and n/a means that no latency is allowed.
        limit = root.read(f"{CPUS}/{cpu}/power/pm_qos_resume_latency_us") or "0"
        for state in _numbered(root, f"{CPUS}/{cpu}/cpuidle", "state"):
            folder = f"{CPUS}/{cpu}/cpuidle/{state}"
            found = True
            name = root.read(f"{folder}/name") or state
            if name == "POLL" or name in states or root.read(f"{folder}/disable") == "1":
                continue
            latency = max(root.integer(f"{folder}/latency") or 0, 0)
            if limit == "0" or (limit.isdecimal() and latency <= int(limit)):
                states[name] = latency
    if found:
        host.cpu.idle_driver, host.cpu.idle_states = driver, states
    elif driver == "none" or (root.is_complete and root.exists(CPUS)):
        host.lacks.append("cpuidle")


def _total_mib(meminfo: str | None) -> int | None:
    match = re.search(r"MemTotal: +(\d{1,15}) kB", meminfo or "")
    return int(match[1]) >> 10 if match else None


def _read_nodes(host: Host, root: Root) -> None:
    """Read each NUMA node's CPUs and memory."""
    ids = parse_cpu_list(_cpu_list(root, f"{NODES}/online") or "")
    ids = ids or [int(name.removeprefix("node")) for name in _numbered(root, NODES, "node")]
    with_memory = parse_cpu_list(_cpu_list(root, f"{NODES}/has_memory") or "")
    for number in ids:
        node = Node(number, _cpu_list(root, f"{NODES}/node{number}/cpulist"))
        node.memory_mib = _total_mib(root.read(f"{NODES}/node{number}/meminfo"))
        if node.memory_mib is None and with_memory and number not in with_memory:
            node.memory_mib = 0
        elif node.memory_mib is None and len(ids) == 1:
            node.memory_mib = _total_mib(root.read("/proc/meminfo"))
        host.nodes.append(node)
