"""The fabric as a picture, with a check's findings marked on it."""

import itertools
from collections import defaultdict
from typing import NamedTuple
from xml.etree import ElementTree

from preflight.model.report import Report
from preflight.model.topology import Topology
from preflight.render.page import wrap
from preflight.render.printable import printable
from preflight.render.tree import LinkTree, gpu_label, link_label, short

_COLUMN, _ROW, _MARGIN, _TOP = 136, 146, 24, 68
_BOX, _PORT = 46, 24
_INK, _LINE = "#1f2328", "#8c959f"
_MARKS = {"fail": ("#cf222e", "#ffebe9"), "warn": ("#9a6700", "#fff8c5"), "": (_LINE, "#ffffff")}
_ACS = {"absent": "no ACS", "unknown": "ACS unread"}
_CHIP_FILLS = ("#ddf4ff", "#dafbe1", "#fbefff", "#fff1e5", "#eaeef2", "#ffeff7")


class _Outline(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float


class _Picture:
    def __init__(self, topology: Topology, report: Report) -> None:
        self.tree = LinkTree(topology)
        self.outlines: dict[str, list[_Outline]] = defaultdict(list)  # by chip
        self.root = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg")
        self.root.set("font-family", "DejaVu Sans, Helvetica, Arial, sans-serif")
        self.add("rect", width="100%", height="100%", fill="#ffffff")
        self.findings: dict[str, dict[str, str]] = defaultdict(dict)  # subject, rule, status
        for result in report.results:
            if result.status in ("fail", "warn"):
                self.findings[result.subject][result.rule] = result.status
        self.bottom = _TOP

    def add(self, tag: str, text: str = "", **attributes: object) -> ElementTree.Element:
        named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        element = ElementTree.SubElement(self.root, tag, named)
        element.text = printable(text) or None
        return element

    def text(self, x: float, y: float, text: str, size: int = 11, **style: object) -> None:
        self.add("text", text, **{"x": x, "y": y, "font_size": size, "fill": _INK, **style})

    def mark(self, subject: str, link: bool = False) -> str:
        """Return the colour for a device's findings, or for those of the link above it."""
        statuses = [
            status
            for rule, status in self.findings[subject].items()
            if (rule.startswith("link.") and rule != "link.port_pm") == link
        ]
        return "fail" if "fail" in statuses else "warn" if statuses else ""

    def box(
        self, x: float, y: float, w: float, h: int, rows: list[str], mark: str, fill: str = ""
    ) -> None:
        stroke, tint = _MARKS[mark]
        shape = {"x": x - w / 2, "y": y, "width": w, "height": h, "rx": 6}
        self.add(
            "rect", "", **shape, fill=fill or tint, stroke=stroke, stroke_width=2 if mark else 1
        )
        for number, row in enumerate(rows):
            weight = "bold" if number == 0 and h > _PORT else "normal"
            baseline = y + h / 2 + 4 + 15 * (number - (len(rows) - 1) / 2)
            shown = (
                row if len(row) * 6.4 < w else row[: int(w / 6.4) - 2].rpartition(" ")[0] + "\u2026"
            )
            self.text(x, baseline, shown, text_anchor="middle", font_weight=weight)

    def leaves(self, addresses: list[str]) -> int:
        return sum(self.leaves(self.tree.children[address]) or 1 for address in addresses)

    def branches(self, addresses: list[str], left: float, y: int) -> None:
        for address in addresses:
            link, width = self.tree.links[address], self.leaves([address]) * _COLUMN
            x, lower = left + width / 2, y + _ROW - _BOX
            mark = self.mark(address, link=True)
            color = _MARKS[mark][0]
            self.add(
                "line", x1=x, y1=y, x2=x, y2=lower, stroke=color, stroke_width=4 if mark else 2
            )
            self.text(x + 6, y + 68, link_label(link), 10, fill=color if mark else _INK)
            if link.port:
                label = f"{short(link.port)} {_ACS.get(link.acs, link.acs)}"
                self.box(x, y + 16, _COLUMN - 14, _PORT, [label], self.mark(link.port))
            chip = self.tree.chips.get(address, "")
            gpu = self.tree.gpus.get(address)
            title = gpu_label(gpu) if gpu else "Switch" if chip else ""
            rows = [f"{title} {short(address)}", link.below.removeprefix("NVIDIA ")]
            self.box(x, lower, width - 14, _BOX, rows, self.mark(address))
            if chip:  # its downstream ports are part of it
                self.enclose(chip, _Outline(left, lower - 20, left + width, y + _ROW + 48))
            self.bottom = max(self.bottom, y + _ROW)
            self.branches(self.by_chip(self.tree.children[address]), left, y + _ROW)
            left += width

    def by_chip(self, addresses: list[str]) -> list[str]:
        """Order the branches so that the switches of one chip stand side by side."""
        chip = {address: self.tree.chips.get(address, address) for address in addresses}
        return sorted(addresses, key=lambda address: [*chip.values()].index(chip[address]))

    def enclose(self, chip: str, new: _Outline) -> None:
        outlines = self.outlines[chip]
        if outlines and new.left <= (old := outlines[-1]).right:
            outlines.pop()
            new = _Outline(*map(min, old[:2], new[:2]), *map(max, old[2:], new[2:]))
        outlines.append(new)

    def chips(self) -> None:
        """Draw one box around each chip's switches, behind all else."""
        for chip, fill in zip(self.outlines, itertools.cycle(_CHIP_FILLS)):
            for left, top, right, bottom in self.outlines[chip]:
                shape = {"x": left + 3, "y": top, "width": right - left - 6, "height": bottom - top}
                box = self.add("rect", "", **shape, rx=10, fill=fill, stroke=_LINE)
                self.root.remove(box)
                self.root.insert(1, box)
                self.text(left + 12, top + 14, f"Chip {chip}", font_weight="bold")

    def nodes(self) -> float:
        """Draw the NUMA nodes with all that hangs below them, and return the right edge."""
        tops, middles, left = self.tree.tops, {}, float(_MARGIN)
        for address in self.by_chip([address for below in tops.values() for address in below]):
            self.branches([address], left, _TOP + 60)
            width = self.leaves([address]) * _COLUMN
            middles[address], left = left + width / 2, left + width
        left = _MARGIN
        for title, below in tops.items():
            width = self.leaves(below) * _COLUMN
            for x in map(middles.__getitem__, below):
                start = min(max(x, left + 20), left + width - 20)
                self.add(
                    "line", x1=start, y1=_TOP + 36, x2=x, y2=_TOP + 60, stroke=_LINE, stroke_width=2
                )
            self.box(left + width / 2, _TOP, width - 14, 36, [title], "", "#f6f8fa")
            left += width
        return left

    def legend(self, width: float, notes: list[str]) -> None:
        rules: dict[tuple[str, str], list[str]] = defaultdict(list)
        for subject, found in self.findings.items():
            for rule, status in found.items():
                rules[status, rule].append(short(subject))
        self.bottom += 14
        for line in (line for note in notes for line in wrap(note, int(width / 7.5))):
            self.bottom += 18
            self.text(_MARGIN, self.bottom, line, 12)
        for (status, rule), subjects in sorted(rules.items()):
            where = " ".join(subjects) if len(subjects) <= 16 else f"{len(subjects)} subjects"
            for line in wrap(f"{status.upper()} {rule}: {where}", int(width / 7.5)):
                self.bottom += 18
                self.text(_MARGIN, self.bottom, line, 12, fill=_MARKS[status][0])


def render_svg(topology: Topology, report: Report) -> str:
    """Draw the NUMA nodes on top, GPUs at the bottom, and the findings as a legend."""
    picture = _Picture(topology, report)
    width = int(max(picture.nodes() + _MARGIN, 720))
    picture.chips()
    for number, line in enumerate(wrap(topology.host, width // 9)[:2]):
        picture.text(_MARGIN, 32 + 20 * number, line, 14, font_weight="bold")
    picture.legend(width - 2 * _MARGIN, topology.notes)
    height = picture.bottom + _MARGIN
    picture.root.attrib |= {"width": str(width), "height": str(height)}
    picture.root.set("viewBox", f"0 0 {width} {height}")
    ElementTree.indent(picture.root)
    return ElementTree.tostring(picture.root, "unicode") + "\n"
