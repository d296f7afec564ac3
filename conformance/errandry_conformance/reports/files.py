"""The report as JSON, as JUnit XML and as one HTML page."""

import json
from dataclasses import asdict
from xml.etree import ElementTree

from errandry.cli.render import clean
from errandry_conformance.results import Report, Result
from errandry_spec.requirements import AREAS, REQUIREMENTS, TAGS


def as_json(report: Report) -> str:
    cases = [asdict(case) | {"timeline": [moment._asdict() for moment in case.timeline]} for case in report.cases]
    summary = {"verdict": report.verdict, "exit_code": report.exit_code, "breached": report.breached}
    return json.dumps(summary | vars(report) | {"cases": cases}, indent=2) + "\n"


def explained(case: Result) -> str:
    """A failure in plain text."""
    stated = [f"{id}: {REQUIREMENTS[id].text}" for id in ([case.blocked_by] if case.blocked_by else case.requirements)]
    timeline = [f"{moment.seconds:8.3f} {moment.actor}: {moment.text}" for moment in case.timeline]
    return clean("\n".join([*stated, case.message, "", *timeline]))


def as_junit(report: Report) -> str:
    """A case is a failure or an error exactly if it counts against the exit code."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="errandry-conformance", time=str(report.seconds))

    def add(name: str, classname: str, seconds: float, kind: str | None, message: str, text: str = "") -> None:
        element = ElementTree.SubElement(suite, "testcase", name=name, classname=classname, time=str(seconds))
        if kind:
            ElementTree.SubElement(element, kind, message=clean(message)).text = clean(text)

    untested = report.untested
    for case in report.cases:
        counts = case.outcome == "failed" and case.level == "MUST" and not case.known
        kind = "failure" if counts else "error" if case in untested else None if case.outcome == "passed" else "skipped"
        classname = f"{case.subject}.{REQUIREMENTS[case.requirements[0]].area}"
        add(case.id, classname, case.seconds, kind, case.message, f"{explained(case)}\n\n{report.rerun(case)}")
    if report.stale:
        add("known-failures", "kit", 0, "failure", f"These don't fail: {', '.join(report.stale)}")
    for attribute, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        suite.set(attribute, str(len(list(suite.iter(tag)))))
    ElementTree.indent(root)
    # Two characters that a terminal shows harmlessly aren't allowed in XML.
    return ElementTree.tostring(root, "unicode").translate({0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD}) + "\n"


def as_html(report: Report) -> str:
    import jinja2  # late, since most runs write no page

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    matrix = {id: [case for case in report.cases if id in case.requirements] for id in REQUIREMENTS}
    return environment.get_template("page.html").render(
        report=report, matrix=matrix, areas=AREAS, requirements=REQUIREMENTS, tags=TAGS
    )
