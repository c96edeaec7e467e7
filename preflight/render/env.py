"""Groups of GPUs as shell commands, or as a systemd EnvironmentFile."""

import shlex

from preflight.model.placement import Launch, Placement
from preflight.render.page import wrap
from preflight.render.printable import printable


def _comment(text: str) -> list[str]:
    # In an EnvironmentFile, a backslash at the end would carry the comment on.
    return [f"# {line}" for line in wrap(text.replace("\\", "/"), 78)]


def _binding(launch: Launch, shell: bool) -> list[str]:
    """Return comments on how to bind the server to its NUMA nodes. The setting is not wrapped."""
    nodes = ",".join(map(str, launch.numa_nodes))
    if shell:
        where = f" (CPUs {launch.cpus})" if launch.cpus else ""
        setting = f"numactl --cpunodebind={nodes} --membind={nodes}"
    else:
        where = " in the unit"
        setting = f"CPUAffinity={launch.cpus or 'numa'} NUMAPolicy=bind NUMAMask={nodes}"
    return [*_comment(f"Bind to NUMA node {nodes}{where}:"), f"#   {printable(setting)}"]


def render_env(placement: Placement, first: int, shell: bool) -> str:
    """Return the variables of each group, with comments. The groups are numbered from `first`."""
    blocks = []
    if len(placement.groups) > 1:
        blocks.append(_comment("Each group is for a server of its own. --group K prints one."))
    for number, launch in enumerate(placement.groups, first):
        where = f", on {launch.span}" if launch.span else ""
        lines = _comment(f"Group {number}{where}: {' '.join(launch.gpus)}")
        if launch.numa_nodes:
            lines += _binding(launch, shell)
        lines += [line for note in launch.notes for line in _comment(note)]
        for name, value in launch.env.items():
            lines += _comment(launch.reasons[name])
            lines.append(f"{'export ' if shell else ''}{name}={shlex.quote(printable(value))}")
        blocks.append(lines)
    if placement.unused:
        blocks.append(_comment(f"Left over: {' '.join(placement.unused)}"))
    return "\n\n".join("\n".join(lines) for lines in blocks) + "\n"
