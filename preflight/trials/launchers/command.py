"""A server that is started by a command, in a session of its own."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import IO

import psutil

from preflight.errors import ChangeError, InputError
from preflight.model.tuning import Change
from preflight.sources.launch.command import CLIENTS
from preflight.sources.launch.launch import LaunchSpec
from preflight.sources.launch.wrappers import unwrap
from preflight.sources.sysfs.root import BOOT_ID, Root
from preflight.trials.changes import changed_argv, script_place
from preflight.trials.launchers.base import LOG_BYTES, STOP_SECONDS, Found, Launcher, StartFailed

# Every process of the server inherits this, even one that leaves its session.
_MARK = "PREFLIGHT_TUNE_RUN"


class CommandLauncher(Launcher):
    """`tune -- COMMAND`. There is no server of the user's to stop, or to start again."""

    kind = "command"

    def __init__(self, found: Found, root: Root, argv: Sequence[str] = ()) -> None:
        super().__init__(found, root)
        self._argv = argv
        self._child: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        self._seen: set[psutil.Process] = set()  # of the present start

    @classmethod
    def find(cls, argv: Sequence[str], root: Root, mark: str) -> "CommandLauncher":
        """Return the launcher for a command, unless that hands the server to a daemon."""
        if not shutil.which(argv[0]):
            hint = "To set a variable, put `env` in front." if "=" in argv[0] else ""
            raise InputError(f"{argv[0].partition('=')[0]}: command not found", hint)
        launch = LaunchSpec(name="", argv=list(argv), env={})
        unwrap(launch)
        if launch.program in (*CLIENTS, "systemctl"):
            raise InputError(
                f"a server that {launch.program} starts would get no variable of a trial",
                "Give its compose file or its unit with --engine.",
            )
        return cls(Found(launcher=cls.kind, name="", mark=mark), root, argv)

    @property
    def title(self) -> str:
        """The server, in words."""
        return "the server that the command starts"

    def users_process(self) -> None:
        """Return None: a command is refused while a server runs."""

    def take_over(self) -> None:
        """Do nothing, since there is no server of the user's."""

    def start(self, change: Change, save_journal: Callable[[], None]) -> None:
        """Run the command. Its log can hold secrets, so it goes to a file that has no name."""
        env = {name: value for name, value in os.environ.items() if name not in change.unset}
        env |= {**change.env, _MARK: self.found.mark}
        env.setdefault("PYTHONUNBUFFERED", "1")  # or its log would lag, as it is not a terminal
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - `stop` closes it
        try:
            self._child = subprocess.Popen(
                self._changed_command(change),
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise StartFailed(f"The command cannot be run: {error.strerror}.") from None
        self.found.pid = self._child.pid
        self.found.started = _seconds_after_boot(psutil.Process(self._child.pid))
        self.found.boot_id = Root().read(BOOT_ID) or ""
        save_journal()

    def _changed_command(self, change: Change) -> list[str]:
        """In `env NAME=VALUE ...`, leave out the variables that would override the trial's."""
        argv = changed_argv(self._argv, change)
        if os.path.basename(argv[0]) != "env":
            return argv
        end = next((at for at, word in enumerate(argv) if at and "=" not in word), len(argv))
        replaced = {*change.env, *change.unset}
        kept = [word for word in argv[1:end] if word.partition("=")[0] not in replaced]
        return [argv[0], *kept, *argv[end:]]

    def first_process(self) -> int | None:
        """Return the command's process or, if that has left a server behind and ended, that one."""
        if self._child is None:
            return None
        with contextlib.suppress(psutil.Error):
            self._seen.update(psutil.Process(self._child.pid).children(recursive=True))
        status = self._child.poll()
        if status is None:
            return self._child.pid
        left = sorted(self._processes(), key=psutil.Process.create_time) if status == 0 else []
        return left[0].pid if left else None

    def how_it_ended(self) -> str:
        """Return the command's exit status, or the signal that has killed it."""
        status = self._child.poll() if self._child else None
        if status is None:
            return ""
        if status < 0:
            return f"It was killed by signal {-status} ({signal.strsignal(-status)})."
        return f"Its exit status was {status}."

    def log(self) -> str:
        """Return the start of what the command has printed."""
        if self._log is None:
            return ""
        return os.pread(self._log.fileno(), LOG_BYTES, 0).decode(errors="replace")

    def _session(self) -> int | None:
        """Return the ID of the command's session, or None if another may have reused it."""
        found = self.found
        if not found.pid or found.boot_id != (Root().read(BOOT_ID) or ""):
            return None
        try:
            is_ours = abs(_seconds_after_boot(psutil.Process(found.pid)) - found.started) < 1.5
        except psutil.Error:
            # Its leader has ended. A later run cannot tell whether the number was used again since.
            is_ours = self._child is not None
        return found.pid if is_ours else None

    def _processes(self) -> set[psutil.Process]:
        """Return the living processes that this run has started, and no other."""
        session, ours = self._session(), set(self._seen)
        marked_sessions = set()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get(_MARK) == self.found.mark:
                    marked_sessions.add(os.getsid(process.pid))
        # A worker that renames itself loses its environment, and keeps its session.
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if os.getsid(process.pid) in (session, *marked_sessions):
                    ours.update([process, *process.children(recursive=True)])
        return {process for process in ours if _is_alive(process)}

    def stop(self) -> None:
        """Ask every process of the server to end, and kill those that do not."""
        for signal_them in psutil.Process.terminate, psutil.Process.kill:
            deadline = time.monotonic() + STOP_SECONDS / 2
            signalled: set[psutil.Process] = set()
            while (left := self._processes()) and time.monotonic() < deadline:
                self._seen |= left
                for process in left - signalled:
                    with contextlib.suppress(psutil.Error):
                        signal_them(process)
                signalled |= left
                time.sleep(0.05)
        if left := self._processes():
            pids = " ".join(str(process.pid) for process in left)
            hint = "It may be stuck in the driver. `preflight revert` tries again."
            raise ChangeError(f"a trial's server does not end (process {pids})", hint)
        if self._child:
            self._child.wait()
        if self._log:
            self._log.close()
        self._child, self._log, self._seen, self.found.pid = None, None, set(), 0

    def restore(self) -> None:
        """Do nothing: no server ran."""

    def lines_to_keep(self, change: Change) -> list[str]:
        """Return lines for a shell. The user's command is not repeated: it can hold a key."""
        lines = [f"export {name}={shlex.quote(value)}" for name, value in change.env.items()]
        lines += [f"unset {name}" for name in change.unset]
        lines += [f"# Take {flag} out of your command, if it is there." for flag in change.without]
        for name in *change.env, *change.unset:
            if any(word.startswith(f"{name}=") for word in self._argv):
                lines.append(f"# Take {name}=... out of your command, since that would win.")
        if change.args and script_place(self._argv) is not None:
            lines.append("# YOUR_COMMAND is the server's own command, inside the shell's script.")
        if change.args:
            lines.append(f"YOUR_COMMAND {shlex.join(change.args)}")
        return lines


def _seconds_after_boot(process: psutil.Process) -> float:
    """Return when a process started, in a way that setting the clock does not move."""
    return float(process.create_time() - psutil.boot_time())


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
