"""What each way of launching a server must be able to do."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from msgspec import Struct

from preflight.change.journal import RUN, run_folder
from preflight.errors import ChangeError
from preflight.files import write_atomically
from preflight.model.tuning import Change
from preflight.sources.sysfs.root import Root
from preflight.sources.tool import ToolFailed, tool_output

LOG_BYTES = 16 << 20
STOP_SECONDS = 60  # after which a trial's server is killed


class Found(Struct, kw_only=True, omit_defaults=True):
    """How the server was found. It is journalled, and so holds no secret."""

    launcher: str
    name: str  # of the unit or the service
    mark: str  # random; it tells what this run has started from everything else
    # What ran, and must be started again: units, or the IDs of containers.
    running: list[str] = []
    was_stopped: bool = False  # tune has finished stopping what is in `running`
    tool: str = ""  # docker or podman
    # The first process of a command, with the time of its start.
    pid: int = 0
    started: float = 0
    boot_id: str = ""


class StartFailed(Exception):
    """The launcher could not start the server. `output` is the tool's own, and can hold secrets."""

    def __init__(self, why: str, output: str = "") -> None:
        super().__init__(why)
        self.output = output


class Launcher(ABC):
    """Starts and stops one server. `stop` and `restore` need nothing but `found`."""

    kind: ClassVar[str]

    def __init__(self, found: Found, root: Root) -> None:
        self.found, self.root = found, root

    @classmethod
    def named(cls, name: str, root: Root, mark: str) -> "Launcher | None":
        """Return the launcher for what --engine names, or None if the name is of another kind."""
        return None

    @property
    @abstractmethod
    def title(self) -> str:
        """The server, in words."""

    @abstractmethod
    def users_process(self) -> int | None:
        """Return the first process of the user's own server, or None if that does not run."""

    @abstractmethod
    def take_over(self) -> None:
        """Stop the user's own server, if it runs."""

    @abstractmethod
    def start(self, change: Change, save_journal: Callable[[], None]) -> None:
        """Start the server with a change, or raise `StartFailed`.

        A launcher that adds to `found` calls `save_journal` afterwards.
        """

    @abstractmethod
    def first_process(self) -> int | None:
        """Return the ID of the process that was started, or None if it has ended."""

    @abstractmethod
    def log(self) -> str:
        """Return what the server has logged since this start."""

    @abstractmethod
    def stop(self) -> None:
        """Stop a trial's server, and remove what was written for it. It may be called twice."""

    @abstractmethod
    def restore(self) -> None:
        """Start the user's own server again, if it ran."""

    @abstractmethod
    def lines_to_keep(self, change: Change) -> list[str]:
        """Return what the user would write to make the change to the launch last."""

    def warnings(self) -> list[str]:
        """Return what the user should know about this server before agreeing to a run."""
        return []

    def how_it_ended(self) -> str:
        """Return a sentence on the exit status of a trial's server, or "" if none is known."""
        return ""

    def write_private(self, name: str, text: str) -> str:
        """Write a file that root alone can read and that no reboot leaves, and return its path."""
        path = os.path.join(run_folder(self.root), name)
        try:
            write_atomically(path, text.encode(errors="surrogateescape"), 0o600)
        except OSError as error:
            raise ChangeError(f"cannot write {path}: {error.strerror}") from None
        return path

    def remove_private(self, name: str) -> None:
        """Remove a file that `write_private` has written."""
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.root.entry(f"{RUN}/{name}"))


def must_run(argv: list[str], seconds: float, hint: str) -> str:
    """Run a tool and return its output. Its errors can hold secrets, and are not passed on."""
    try:
        return tool_output(argv, seconds).decode(errors="replace")
    except ToolFailed as error:
        raise ChangeError(f"`{' '.join(argv[:4])}` {error}", hint) from None
