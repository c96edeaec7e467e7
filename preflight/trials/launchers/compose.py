"""A server that is a service of a compose file.

The user's own container is only stopped, and started again at the end. To recreate it would lose
what it has written, such as a model or compiled kernels. Each trial is a container of its own, from
`compose run`, which never restarts by itself.
"""

import json
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from preflight.errors import ChangeError, InputError
from preflight.model.tuning import Change
from preflight.sources.launch import compose, runtime
from preflight.sources.launch.launch import Context, EngineUnread
from preflight.sources.launch.spec import ContainerSpec, container_launch
from preflight.sources.sysfs.root import Root
from preflight.sources.tool import ToolFailed, run_tool, tool_output
from preflight.trials.changes import changed_argv
from preflight.trials.launchers.base import (
    LOG_BYTES,
    STOP_SECONDS,
    Found,
    Launcher,
    StartFailed,
    must_run,
)

_OVERRIDE = "tune.compose.yaml"
_SECONDS = 1800  # a start can pull an image, and can wait for the gate


def _literal(text: str) -> str:
    return text.replace("$", "$$")


def _labels_of(inspected: dict[str, Any] | None) -> dict[str, str]:
    labels: dict[str, str] = ((inspected or {}).get("Config") or {}).get("Labels") or {}
    return labels


def _is_one_off(tool: str, container: str) -> bool:
    """Return whether a container is from `compose run`. A stop could remove it for good."""
    labels = _labels_of(runtime.inspect(tool, "container", "inspect", container))
    return labels.get("com.docker.compose.oneoff") == "True"


class ComposeLauncher(Launcher):
    """`tune --engine FILE.yaml[:SERVICE]`."""

    kind = "compose"

    def __init__(
        self,
        found: Found,
        root: Root,
        command: Sequence[str] = (),
        spec: ContainerSpec | None = None,
    ) -> None:
        super().__init__(found, root)
        self._compose, self._spec = command, spec  # Compose with its files, and the service
        self._container = f"preflight-tune-{found.mark}"

    @classmethod
    def named(cls, name: str, root: Root, mark: str) -> "ComposeLauncher | None":
        """Return the launcher for a name like FILE.yaml[:SERVICE], and None for any other."""
        if not re.fullmatch(compose.FILE_AND_SERVICE, name):
            return None
        path, service = compose.split_name(name)
        return cls.find(compose.file_options(path), service, root, mark)

    @classmethod
    def find(
        cls, options: Sequence[str], service: str | None, root: Root, mark: str
    ) -> "ComposeLauncher":
        """Return the launcher for the service that these options of Compose describe."""
        program, specs = compose.resolve_services(options, service)
        if len(specs) != 1:
            names = ", ".join(spec.name for spec in specs) or "none"
            hint = "Name one, as in --engine FILE.yaml:SERVICE."
            raise InputError(f"tune takes one service, and the compose file has {names}", hint)
        (spec,) = specs
        query = [spec.tool, "ps", "--quiet", "--no-trunc"]
        for label, value in spec.labels.items():
            query += ["--filter", f"label={label}={value}"]
        containers = must_run(query, 60, f"Check that `{spec.tool} ps` answers.").split()
        running = [container for container in containers if not _is_one_off(spec.tool, container)]
        found = Found(launcher=cls.kind, name=spec.name, mark=mark, running=running, tool=spec.tool)
        return cls(found, root, [*program, *options], spec)

    @property
    def title(self) -> str:
        """The server, in words."""
        return f"the Compose service {self.found.name}"

    def warnings(self) -> list[str]:
        """Warn if the running container was made from another configuration than today's."""
        if not self.found.running:
            return []
        labels = _labels_of(self._inspect(self.found.running[0]))
        made_from = labels.get("com.docker.compose.config-hash")
        now = run_tool([*self._compose, "config", "--hash", self.found.name], 60)
        if not (made_from and now) or made_from in now:
            return []
        return [
            "The running container may differ from what the compose file describes now, as after "
            "an edit or with other variables. The baseline and the trials follow the file."
        ]

    def has_device(self, device: str) -> bool:
        """Return whether the service is given a device, such as the gate."""
        return bool(self._spec and device in self._spec.other_devices)

    def _run(self, *words: str) -> None:
        tool = self.found.tool
        must_run([tool, *words], _SECONDS, f"See `{tool} ps -a`. `preflight revert` tries again.")

    def users_process(self) -> int | None:
        """Return the first process of the user's container."""
        return self._process_of(self.found.running[0]) if self.found.running else None

    def take_over(self) -> None:
        """Stop the user's container. One that is stopped by hand does not restart by itself."""
        if self.found.running:
            self._run("stop", *self.found.running)

    def _override(self, change: Change) -> str:
        """Return a compose file that makes the change. JSON is YAML too."""
        variables = {name: _literal(value) for name, value in change.env.items()}
        service: dict[str, object] = {"restart": "no"}
        service["environment"] = variables | dict.fromkeys(change.unset)
        if (change.args or change.without) and self._spec:
            launch = container_launch(self._spec, Context(self.root))
            if launch.some_command and self._spec.command is None:
                raise StartFailed("The image is not on this host, so its command is not known.")
            words = [_literal(word) for word in changed_argv(launch.argv, change)]
            if launch.some_env:  # the image was not read, so its entrypoint is left as it is
                own = changed_argv(self._spec.command or (), change)
                service["command"] = [_literal(word) for word in own]
            else:
                service |= {"entrypoint": words[:1], "command": words[1:]}
        return json.dumps({"services": {self.found.name: service}})

    def start(self, change: Change, save_journal: Callable[[], None]) -> None:
        """Run the service in a new container, with its ports and its names on the network."""
        override = self.write_private(_OVERRIDE, self._override(change))
        command = [*self._compose, "-f", override, "run", "--detach", "-T", "--no-deps"]
        command += ["--service-ports", "--use-aliases", "--name", self._container, self.found.name]
        # A variable without a value in a compose file is taken from Compose's own environment.
        env = {name: value for name, value in os.environ.items() if name not in change.unset}
        try:
            tool_output(command, _SECONDS, env=env)
        except ToolFailed as error:
            output = error.stderr.decode(errors="replace")
            raise StartFailed(f"Compose {error}.", output) from None

    def _inspect(self, container: str) -> dict[str, Any] | None:
        """Return what the runtime says of a container, or None if there is no such container."""
        try:
            return runtime.inspect(self.found.tool, "container", "inspect", container)
        except EngineUnread as error:
            raise ChangeError(error.unread.why, error.unread.how) from None

    def _process_of(self, container: str) -> int | None:
        inspected = self._inspect(container)
        if inspected is None:
            return None
        return int(inspected["State"]["Pid"]) or None

    def first_process(self) -> int | None:
        """Return the first process of the trial's container."""
        return self._process_of(self._container)

    def log(self) -> str:
        """Return the container's log."""
        try:
            text = tool_output([self.found.tool, "logs", self._container], 30, LOG_BYTES)
        except ToolFailed:
            return ""
        return text.decode(errors="replace")

    def stop(self) -> None:
        """Remove the trial's container, with the volumes that were made for it alone."""
        if self._inspect(self._container):
            run_tool([self.found.tool, "stop", self._container], STOP_SECONDS)
            self._run("rm", "--force", "--volumes", self._container)
        self.remove_private(_OVERRIDE)

    def restore(self) -> None:
        """Start the very container that ran, unless the user has removed it meanwhile."""
        for container in self.found.running:
            if not self._inspect(container):
                continue
            # The daemon goes on with a stop that was cut short, and would undo an early start.
            if not self.found.was_stopped:
                self._run("stop", container)
            self._run("start", container)

    def lines_to_keep(self, change: Change) -> list[str]:
        """Return lines for the compose file. Its own command is not repeated: it can hold a key."""
        lines = [f"# In the compose file, under {self.found.name}:"]
        if change.env:
            lines.append("environment:")
        lines += [f"  {name}: {json.dumps(_literal(value))}" for name, value in change.env.items()]
        lines += [f"# Take {name} out of its environment." for name in change.unset]
        lines += [f"# Take {flag} out of its command, if it is there." for flag in change.without]
        if change.args:
            words = ", ".join(json.dumps(_literal(word)) for word in change.args)
            lines.append(f"command: [YOUR_COMMAND, {words}]")
        return lines
