"""Load the trials of `tune`: the shipped ones, and a site's own."""

import functools
from collections.abc import Callable, Collection, Iterable

import msgspec

from preflight.config.trust import open_trusted
from preflight.config.yaml_file import YamlFile
from preflight.errors import InputError, suggest
from preflight.facts.host import HostFacts
from preflight.model.gaps import maybe
from preflight.model.rule import RuleFile, RuleSpec
from preflight.model.site import ApplyRequest
from preflight.model.trials import TrialSpec
from preflight.model.tuning import TOGETHER
from preflight.rulebook.evaluate import blaming
from preflight.rulebook.load import files_in, shipped_errors_and_trials
from preflight.rulebook.rule import Rule
from preflight.rulebook.runtime import Scope


class TrialRule:
    """A trial as a file states it, with its conditions compiled."""

    def __init__(self, spec: TrialSpec, file: Callable[[], YamlFile], index: int) -> None:
        self.spec = spec
        # Its conditions are those of a rule on the host, and mistakes are reported in the same way.
        self._rule = Rule(RuleSpec(spec.name, each="host"), {"id": (file, ("trials", index))})
        self._when = self._rule.condition(spec.when or "True", "when")
        self._also_when = self._rule.condition(spec.also_when or "False", "also_when")
        self._decides = self._rule.condition(str(spec.decides), "decides")

    def is_possible(self, host: HostFacts) -> bool:
        """Return whether `when` holds, or may hold."""
        with blaming(self._rule, "when"):
            holds = maybe(lambda: self._when(Scope(host=host, subject=host)))
        return holds is None or bool(holds)

    def is_worth_it_anyway(self, host: HostFacts) -> bool:
        """Return whether `also_when` is known to hold."""
        with blaming(self._rule, "also_when"):
            return bool(maybe(lambda: self._also_when(Scope(host=host, subject=host))))

    def decides(self, host: HostFacts) -> bool:
        """Return whether its result, on this host, says if its rules' cause is the one."""
        with blaming(self._rule, "decides"):
            return bool(maybe(lambda: self._decides(Scope(host=host, subject=host))))

    def validate(self, rule_ids: Collection[str]) -> None:
        """Raise if it names a rule that does not exist, changes nothing, or misuses `apply`."""
        spec = self.spec
        for name in spec.rules:
            if name not in rule_ids:
                hint = suggest(name, rule_ids)
                raise self._rule.error(("rules",), f"there is no rule {name}", hint)
        if spec.name in ("baseline", TOGETHER):
            raise self._rule.error(("name",), "tune itself uses this name", "Choose another.")
        for_the_engine = spec.all_reduce_off or spec.all_reduce_on or spec.cuda_graphs or spec.gpus
        if not (spec.env or spec.unset or spec.args or spec.apply or for_the_engine):
            raise self._rule.error(("name",), "it changes nothing", "Give env, args or apply.")
        if "allow" in spec.apply:
            raise self._rule.error(("apply",), "a trial cannot override a refusal")
        try:
            msgspec.convert(spec.apply, ApplyRequest, strict=False).check()
        except (msgspec.ValidationError, InputError) as error:
            raise self._rule.error(("apply",), f"`apply` does not take this: {error}") from None


def load_trials(paths: Iterable[str], sysroot: str, rule_ids: Collection[str]) -> list[TrialRule]:
    """Return the trials. A site's trial with the name of a shipped one replaces that."""
    files: list[tuple[Callable[[], YamlFile], RuleFile]] = [
        (functools.partial(YamlFile, path), content)
        for path, content in shipped_errors_and_trials().items()
    ]
    for path in files_in(paths):
        source = functools.partial(open_trusted, path, sysroot)
        files.append((source, source().convert(RuleFile)))
    trials = {}
    for opener, content in files:
        for index, spec in enumerate(content.trials):
            trials[spec.name] = TrialRule(spec, opener, index)
            trials[spec.name].validate(rule_ids)
    return list(trials.values())
