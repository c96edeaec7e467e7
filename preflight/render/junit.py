"""JUnit XML: one case for each result. The suite is red exactly when the exit code is not 0."""

from collections import Counter
from typing import NamedTuple
from xml.etree import ElementTree

from preflight.model.report import Report, Result
from preflight.render.printable import printable


def _outcome(report: Report, result: Result, allow_incomplete: bool) -> str:
    if report.fails(result):
        return "failure"
    if report.blocks(result) and not allow_incomplete:
        return "error"
    if result.status in ("skip", "waived", "unknown"):
        return "skipped"
    return "" if result.status == "pass" else "system-out"


class JunitCase(NamedTuple):
    """A test case. `tag` is that of its outcome, and is empty for a plain pass."""

    group: str
    name: str
    tag: str
    message: str
    more: str = ""


def render_junit(report: Report, allow_incomplete: bool) -> str:
    """Return the report as one test suite."""
    cases = [
        JunitCase(
            result.rule,
            " ".join([result.subject, *(result.gpus or ())]),
            _outcome(report, result, allow_incomplete),
            f"{result.status}: {result.message}",
            result.remedy,
        )
        for result in report.results
    ]
    unexplained = report.verdict == "incomplete" and not any(map(report.blocks, report.results))
    if unexplained and not allow_incomplete:
        cases.append(JunitCase("preflight", "host", "error", "unknown: Nothing was judged"))
    return render_cases(cases)


def render_cases(cases: list[JunitCase]) -> str:
    """Return an XML document that holds these cases as one test suite."""
    suites = ElementTree.Element("testsuites", name="preflight")
    suite = ElementTree.SubElement(suites, "testsuite", name="preflight")
    for group, name, tag, message, more in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=printable(name))
        if tag:
            detail = ElementTree.SubElement(case, tag)
            if tag != "system-out":
                detail.set("message", printable(message))
            detail.text = "\n".join(map(printable, (message, *more.splitlines())))
    counts = Counter(case.tag for case in cases)
    for element in suites, suite:
        element.set("tests", str(len(cases)))
        for name, tag in ("failures", "failure"), ("errors", "error"), ("skipped", "skipped"):
            element.set(name, str(counts[tag]))
    ElementTree.indent(suites)
    body = ElementTree.tostring(suites, encoding="us-ascii", xml_declaration=False).decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'
