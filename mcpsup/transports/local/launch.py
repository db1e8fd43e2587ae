"""Starting a local server, and explaining why one cannot be started."""

import contextlib
import functools
import os
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from mcpsup.config.files import user_path
from mcpsup.config.model import ServerConfig
from mcpsup.platform import privacy, programs
from mcpsup.platform.guardian import Guardian
from mcpsup.platform.process import Process
from mcpsup.text import printable, quoted
from mcpsup.transports.base import Failure, LaunchFailed, Receiver, Transport
from mcpsup.transports.local import environment, missing_program, own_node
from mcpsup.transports.local.containers import may_run_container
from mcpsup.transports.local.output import Output
from mcpsup.transports.local.stdio import Pipes
from mcpsup.transports.redaction import Redactor

if TYPE_CHECKING:
    from mcpsup.platform.process_tree import ProcessScanner, ProcessTree
    from mcpsup.transports.containers.launches import ContainerLaunches

NewTransport = Callable[[ServerConfig, Receiver, "ProcessTree", Pipes, Output, Failure], Transport]


class ProcessLauncher:
    """Starts a local server under the guardian, and kills its processes when the context ends."""

    def __init__(self, guardian: Guardian, new_transport: NewTransport) -> None:
        self.guardian = guardian
        self.new_transport = new_transport
        self._scanner: ProcessScanner | None = None

    @functools.cached_property
    def _containers(self) -> "ContainerLaunches":
        from mcpsup.transports.containers.launches import ContainerLaunches

        return ContainerLaunches(self.guardian)

    @contextlib.asynccontextmanager
    async def __call__(self, config: ServerConfig, receiver: Receiver) -> AsyncIterator[Transport]:
        marker = environment.MARKER_PREFIX + secrets.token_hex(8).upper()
        env = environment.for_server(config, os.environ)
        redact = Redactor(config, env)
        folder = Path(config.cwd)
        place = Failure(cause="", folder=printable(str(folder)))
        executable = _resolve(config.command, folder, env, place, redact)
        place = attrs.evolve(place, executable=printable(executable))
        env = own_node.environment(config, executable, env)

        async with contextlib.AsyncExitStack() as stack:
            # Until the guardian knows the group, the marker is its only way to find the process.
            self.guardian.watch(marker)
            stack.callback(self.guardian.forget, marker)
            try:
                await self.guardian.ensure_started()
                args, container = config.args, None
                if may_run_container(config):
                    container = await stack.enter_async_context(
                        self._containers.open(config, executable, env, receiver)
                    )
                    args, receiver = container.args, container.receiver
                ends = Pipes.open(stack)
                spawn = Process.spawn
                if config.sandbox:
                    from mcpsup.transports.sandbox.launch import open_sandbox

                    sandbox = open_sandbox(config, lambda text: receiver.warn(redact(text)))
                    spawn = (await stack.enter_async_context(sandbox)).spawn
                leader = await spawn(
                    [executable, *args],
                    cwd=str(folder),
                    env=env | {marker: "1"},
                    stdio=(ends.stdin.reading, ends.stdout.writing, ends.stderr.writing),
                )
            except OSError as error:
                raise LaunchFailed(_explain(error, place)) from None
            except UnicodeEncodeError as error:
                cause = f'"args" or "env" holds a character that {error.encoding} lacks'
                remedy = "Run mcpsup in a UTF-8 locale, or with PYTHONUTF8=1."
                raise LaunchFailed(attrs.evolve(place, cause=cause, remedy=remedy)) from None
            stack.callback(leader.kill_group)  # in case the import fails
            if container is not None:
                container.client = leader
            # It brings psutil, whose 10 ms now pass while the first server is starting.
            from mcpsup.platform.process_tree import ProcessScanner, ProcessTree

            self._scanner = self._scanner or ProcessScanner()
            by_tree = config.kill_mode == "tree"
            tree = ProcessTree(
                leader, self.guardian, self._scanner, marker, receiver.warn, ends_tree=by_tree
            )
            stack.push_async_callback(tree.end)
            if not by_tree:
                self.guardian.forget(marker)
            for pipe in (ends.stdout, ends.stderr):
                pipe.close(pipe.writing)
                pipe.make_reads_nonblocking()
            output = Output(redact, receiver.on_output)
            yield self.new_transport(config, receiver, tree, ends, output, place)


def obstacle(config: ServerConfig) -> Failure | None:
    """Why its command cannot be started, as far as that can be told without trying."""
    env = environment.for_server(config, os.environ)
    place = Failure(cause="", folder=printable(config.cwd))
    try:
        _resolve(config.command, Path(config.cwd), env, place, Redactor(config, env))
    except LaunchFailed as error:
        return error.failure
    return None


def _resolve(
    command: str, folder: Path, env: Mapping[str, str], place: Failure, redact: Redactor
) -> str:
    def fail(cause: str, remedy: str) -> LaunchFailed:
        return LaunchFailed(attrs.evolve(place, cause=cause, remedy=remedy))

    if not os.path.isdir(folder):
        if blocked := privacy.advice_for_path(folder):
            raise fail(f"its folder {place.folder} cannot be opened", blocked)
        raise fail(f"its folder {place.folder} does not exist", 'Create it, or correct "cwd".')
    search = env.get("PATH", os.defpath)
    if found := programs.find(command, folder, env):
        return found

    program, *rest = command.split()
    if os.path.exists(path := folder / user_path(command)) and programs.is_path(command):
        raise fail(f"{quoted(str(path))} is not executable", programs.NOT_EXECUTABLE)
    if rest and programs.find(program, folder, env):
        # The rest is not shown: arguments may hold secrets.
        raise fail(
            f"there is no program with the whole name {quoted(program + ' …')}",
            f'Give only {quoted(program)} as "command", and the rest as a list in "args".',
        )
    if programs.is_path(command):
        if blocked := privacy.advice_for_path(path):
            raise fail(f"{quoted(redact(str(path)))} cannot be opened", blocked)
        raise fail(f"{quoted(redact(str(path)))} does not exist", 'Correct "command".')
    raise fail(
        f"{quoted(program + ' …' if rest else program)} is not on PATH ({printable(search)})",
        missing_program.advice(program, search),
    )


def _explain(error: OSError, place: Failure) -> Failure:
    cause = f"{place.executable} cannot be run: {error.strerror}"
    blocked = privacy.advice_for_error(error, place.executable or "", place.folder or "")
    return attrs.evolve(place, cause=cause, remedy=blocked or programs.remedy(error))
