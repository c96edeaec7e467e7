"""The JSON Schemas, generated from the types that write and read the documents."""

from typing import Any

import msgspec

from preflight.config.site import Config, Profile
from preflight.model.comparison import Diff
from preflight.model.fix_plan import FixPlan
from preflight.model.fleet import Fleet
from preflight.model.host import Snapshot
from preflight.model.placement import Placement
from preflight.model.plan import Installation, Plan
from preflight.model.report import Report
from preflight.model.rule import RuleFile
from preflight.model.topology import Topology
from preflight.model.tuning import Tuning
from preflight.model.why import Explanation

DOCUMENTS = {
    "report": Report,
    "why": Explanation,
    "tune": Tuning,
    "snapshot": Snapshot,
    "config": Config,
    "rules": RuleFile,
    "profile": Profile,
    "topo": Topology,
    "apply": Plan,
    "fix": FixPlan,
    "install": Installation,
    "env": Placement,
    "diff": Diff,
    "fleet": Fleet,
}


def schema(document: str) -> dict[str, Any]:
    """Return the JSON Schema of one of DOCUMENTS."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema", "schema": 1}
    return dialect | msgspec.json.schema(DOCUMENTS[document])
