"""The fabric, drawn in text."""

from rich.text import Text
from rich.tree import Tree

from preflight.model.topology import Topology
from preflight.model.words import count
from preflight.render.page import Page, Span, terminal_width
from preflight.render.printable import printable
from preflight.render.tree import LinkTree, gpu_label, link_label, short

_ACS: dict[str, Span] = {
    "redirects": (" REDIRECTS", "bold red"),
    "direct": (" direct", "green"),
    "absent": (" no ACS", "dim"),
    "unknown": (" ACS unknown", "magenta"),
}
_LEGEND = (
    "Each line is a port, what its ACS does with peer traffic, its link, and the device below. "
    "Gen1/5 is Gen1 where Gen5 is possible, which is normal for an idle GPU."
)


def render_topology(topology: Topology) -> Page:
    """Draw a tree for each NUMA node, the chips, and the matrix of distances."""
    page, tree = Page(), LinkTree(topology)
    page.paragraph(topology.host, style="dim")
    for title, tops in tree.tops.items():
        page.gap()
        page.draw(_grow(Tree(Text(printable(title), "bold"), guide_style="dim"), tree, tops, 1))
    page.gap()
    for chip in topology.chips:
        gpus = " ".join(gpu_label(tree.gpus[address]) for address in chip.gpus)
        noun = "virtual switch" if len(chip.switches) > 1 else "switch"
        switches = f"{count(len(chip.switches), noun)} ({' '.join(map(short, chip.switches))})"
        page.paragraph(f"{switches}, {gpus}", label=(f"Chip {chip.name}: ", "bold"))
    if len(topology.gpus) > 1:
        page.gap()
        labels = [gpu_label(gpu) for gpu in topology.gpus]
        rows = [[label, *row] for label, row in zip(labels, topology.matrix, strict=True)]
        page.table([["", *labels], *rows])
    notes = [_LEGEND, *topology.notes] if topology.gpus else topology.notes
    for text in notes:
        page.gap()
        page.paragraph(text, style="dim")
    return page


def _grow(stem: Tree, tree: LinkTree, addresses: list[str], depth: int) -> Tree:
    """Add a branch for each of these links, and for all that hangs below them."""
    for address in addresses:
        link = tree.links[address]
        narrow = link.width is not None and link.width < (link.max_width or 0)
        slow = address not in tree.gpus and (link.gen or 9) < (link.max_gen or 0)
        spans: list[Span] = []
        if link.port:
            spans += [(short(link.port), ""), _ACS[link.acs], (" ─ ", "dim")]
        spans += [(link_label(link), "bold yellow" if narrow or slow else ""), (" ─ ", "dim")]
        spans.append((f"{short(address)} ", ""))
        if address in tree.gpus:
            spans.append((f"{gpu_label(tree.gpus[address])} ", "bold cyan"))
        elif address in tree.chips:
            spans.append((f"chip {tree.chips[address]} ", "bold"))
        room = terminal_width() - 4 * depth - sum(len(text) for text, _ in spans)
        name = _shortened(printable(link.below).removeprefix("NVIDIA "), room)
        branch = stem.add(Text.assemble(*spans, (name, "dim")))
        _grow(branch, tree, tree.children[address], depth + 1)
    return stem


def _shortened(name: str, room: int) -> str:
    """Return as many whole words of a device's name as fit."""
    if len(name) <= room:
        return name
    if room <= len("..."):
        return ""
    return name[: room - 2].rpartition(" ")[0] + "..."
