"""A server that a systemd unit starts. A trial is a drop-in under /run, which no reboot leaves."""

import contextlib
import os
import re
import time
from collections.abc import Callable

from preflight import units
from preflight.errors import ChangeError, InputError
from preflight.files import write_atomically
from preflight.model.tuning import Change
from preflight.sources import systemd
from preflight.sources.sysfs.root import Root
from preflight.sources.tool import ToolFailed, run_tool, tool_output
from preflight.trials.changes import script_place, without_switches
from preflight.trials.launchers.base import LOG_BYTES, Found, Launcher, StartFailed, must_run

# Drop-ins are applied in the order of their names, and this must come after the site's.
_DROP_IN = "/run/systemd/system/{}.d/zzz-preflight-tune.conf"
_VARIABLES = "tune.env"
_JOB_SECONDS = 1800  # systemd ends a job by itself, after the unit's own time-out
_UP = ("active", "activating", "reloading")


def _shown(unit: str, name: str) -> str:
    if (shown := systemd.properties(unit, name)) is None:
        raise ChangeError(f"systemctl cannot show {unit}", "Check that `systemctl status` answers.")
    return " ".join(shown[name])


def _with_dependents(unit: str) -> list[str]:
    """Return a unit, and the active units that systemd stops together with it."""
    found = [unit]
    for name in found:  # the list grows meanwhile
        for other in " ".join(
            _shown(name, p) for p in ("RequiredBy", "BoundBy", "ConsistsOf")
        ).split():
            if other not in found and _shown(other, "ActiveState") in _UP:
                found.append(other)
    return found


class UnitLauncher(Launcher):
    """`tune --engine UNIT`."""

    kind = "unit"

    def __init__(self, found: Found, root: Root) -> None:
        super().__init__(found, root)
        self._unit = systemd.unit_name(found.name)
        self._drop_in = root.entry(_DROP_IN.format(self._unit))
        self._since = 0.0

    @classmethod
    def find(cls, name: str, root: Root, mark: str) -> "UnitLauncher":
        """Return the launcher for a unit, with whether that runs now."""
        unit = systemd.unit_name(name)
        if _shown(unit, "LoadState") != "loaded":
            raise InputError(f"systemd has no unit {unit}", "See systemctl list-unit-files.")
        if _shown(unit, "Transient") == "yes":
            hint = "Stop it, and give its command after --."
            raise InputError(f"{unit} is transient, and would be gone once it was stopped", hint)
        running = _with_dependents(unit) if _shown(unit, "ActiveState") in _UP else []
        return cls(Found(launcher=cls.kind, name=unit, mark=mark, running=running), root)

    @property
    def title(self) -> str:
        """The server, in words."""
        return self._unit

    def warnings(self) -> list[str]:
        """Warn of the units that a crash would start. No drop-in can take those away."""
        if handlers := _shown(self._unit, "OnFailure"):
            return [f"A trial that crashes starts {handlers}, as any failure of the unit does."]
        return []

    def _systemctl(self, *words: str) -> str:
        return must_run(["systemctl", *words], _JOB_SECONDS, f"See `journalctl -u {self._unit}`.")

    def users_process(self) -> int | None:
        """Return the unit's main process."""
        return self.first_process()

    def take_over(self) -> None:
        """Stop the unit, once it is certain that systemd reads our drop-in."""
        self._write_drop_in(Change())
        if self._drop_in not in _shown(self._unit, "DropInPaths"):
            hint = "A unit cannot be tried under --sysroot."
            raise ChangeError(f"systemd does not read {self._drop_in}", hint)
        self._systemctl("stop", self._unit)

    def _exec_start(self) -> str:
        """Return the unit's own ExecStart=, as it was typed."""
        text = re.sub(r"(?m)^\s*[#;].*\n", "", self._systemctl("cat", self._unit))
        lines: list[str] = []
        for line in re.findall(r"(?m)^\s*ExecStart\s*=(.*)", re.sub(r"\\\r?\n", " ", text)):
            lines = [*lines, line.strip()] if line.strip() else []  # an empty one clears the list
        if len(lines) != 1:
            raise StartFailed(f"{self._unit} has {len(lines)} commands in ExecStart=, and not one.")
        return lines[0]

    def _changed_exec_start(self, change: Change) -> str:
        line = without_switches(self._exec_start(), change.without)
        words = units.exec_line(["program", *change.args]).removeprefix("program")
        if script_place(line.split()) is not None and line[-1] in "'\"" and "$@" not in line:
            return line[:-1] + words + line[-1]  # they belong at the end of the shell's script
        return line + words

    def _write_drop_in(self, change: Change) -> None:
        # A run makes many starts, and a trial that crashes must not reboot the host.
        lines = ["[Unit]", "StartLimitIntervalSec=0", "FailureAction=none", "SuccessAction=none"]
        lines += ["[Service]", "Restart=no", "RestartForceExitStatus="]
        if change.env:
            # The site's EnvironmentFile= would outrank our Environment=, but not a later file.
            escaped = {name: re.sub(r'["\\`$]', r"\\\g<0>", v) for name, v in change.env.items()}
            text = "".join(f'{name}="{value}"\n' for name, value in escaped.items())
            path = self.write_private(_VARIABLES, text)
            lines.append(f"EnvironmentFile={path.replace('%', '%%')}")
        if change.unset:
            lines.append(f"UnsetEnvironment={' '.join(change.unset)}")
        if change.args or change.without:
            lines += ["ExecStart=", f"ExecStart={self._changed_exec_start(change)}"]
        try:
            os.makedirs(os.path.dirname(self._drop_in), 0o755, exist_ok=True)
            write_atomically(self._drop_in, "\n".join([*lines, ""]).encode(), 0o600)
        except OSError as error:
            raise ChangeError(f"cannot write {self._drop_in}: {error.strerror}") from None
        self._systemctl("daemon-reload")

    def start(self, change: Change, save_journal: Callable[[], None]) -> None:
        """Start the unit with a drop-in. A gate that it has runs as it always does."""
        self.stop()
        self._write_drop_in(change)
        self._since = time.time()
        # Type=notify would make `start` wait for the model, and the caller has a limit for that.
        self._systemctl("start", "--no-block", self._unit)
        while _shown(self._unit, "Job") not in ("", "0") and not self.first_process():
            time.sleep(0.2)

    def first_process(self) -> int | None:
        """Return the unit's main process."""
        return int(_shown(self._unit, "MainPID") or 0) or None

    def log(self) -> str:
        """Return the journal of the unit since this start. The gate's lines are in it too."""
        run_tool(["journalctl", "--sync"], 10)
        command = ["journalctl", "-u", self._unit, "-o", "cat", "--since", f"@{self._since:.3f}"]
        try:
            return tool_output(command, 30, LOG_BYTES).decode(errors="replace")
        except ToolFailed:
            return ""

    def stop(self) -> None:
        """Stop the trial, and remove its drop-in.

        If there is no drop-in, as after a reboot, what runs is the user's own server, and it stays.
        """
        if os.path.lexists(self._drop_in):
            if self._drop_in in _shown(self._unit, "DropInPaths"):
                self._systemctl("stop", self._unit)
                run_tool(["systemctl", "reset-failed", self._unit], 20)
            os.unlink(self._drop_in)
            with contextlib.suppress(OSError):  # it has other drop-ins
                os.rmdir(os.path.dirname(self._drop_in))
        self.remove_private(_VARIABLES)

    def restore(self) -> None:
        """Make systemd forget the drop-in, and start what ran."""
        self._systemctl("daemon-reload")
        if self.found.running:
            run_tool(["systemctl", "reset-failed", self._unit], 20)  # this clears its start count
            self._systemctl("start", "--", *self.found.running)

    def lines_to_keep(self, change: Change) -> list[str]:
        """Return a drop-in. The unit's own ExecStart= is not repeated, since it can hold a key."""
        lines = [f"# In `sudo systemctl edit --full {self._unit}`, under [Service]:"]
        for name, value in change.env.items():
            quoted = re.sub(r'["\\]', r"\\\g<0>", f"{name}={value}").replace("%", "%%")
            lines.append(f'Environment="{quoted}"')
        lines += [f"UnsetEnvironment={name}" for name in change.unset]
        lines += [f"# Take {flag} out of ExecStart=, if it is there." for flag in change.without]
        if change.args:
            lines.append(units.exec_line(["ExecStart=YOUR_COMMAND", *change.args]))
        if change.env:
            lines.append("# If an EnvironmentFile= sets one of these variables, change it there.")
        return lines
