"""Starting one process of a server in its sandbox, and keeping that sandbox whole."""

import contextlib
import os
import secrets
import shutil
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Final

import trio

from mcpsup.config import exposed_files
from mcpsup.config.model import Sandbox, ServerConfig
from mcpsup.nurseries import open_plain_nursery
from mcpsup.platform import bubblewrap, name_events
from mcpsup.platform.process import Process
from mcpsup.text import quoted
from mcpsup.transports.local import environment, runner_settings
from mcpsup.transports.local.runners import runner_of
from mcpsup.transports.sandbox import caches, installs, mounts, places, refusals
from mcpsup.transports.sandbox.links import follow, is_file
from mcpsup.transports.sandbox.mounts import Mount
from mcpsup.transports.sandbox.programs import Programs
from mcpsup.transports.sandbox.view import View

_CHECK_EVERY: Final = 0.1
# They name what is outside the sandbox.
_DROPPED: Final = "DISPLAY WAYLAND_DISPLAY XAUTHORITY XDG_RUNTIME_DIR TMPDIR TEMP TMP".split()


class SandboxLaunch:
    """Its `spawn` takes the place of `Process.spawn`."""

    def __init__(
        self,
        config: ServerConfig,
        warn: Callable[[str], None],
        stack: contextlib.ExitStack,
        nursery: trio.Nursery,
    ) -> None:
        assert config.sandbox
        self._config = config
        self._sandbox = config.sandbox
        self._cwd = Path(config.cwd)
        self._warn = warn
        self._warnings: list[str] = []  # from the thread
        self._stack = stack
        self._nursery = nursery
        self._files = stack.enter_context(contextlib.closing(bubblewrap.PassedFiles()))
        self._protected: dict[Path, tuple[int, int] | None] = {}

    async def spawn(
        self,
        command: Sequence[str],
        *,
        cwd: str,
        env: Mapping[str, str] | None,
        stdio: tuple[int, int, int],
    ) -> Process:
        start = partial(self._start, command, env or {}, stdio)
        with trio.CancelScope(shield=True):
            process = await trio.to_thread.run_sync(start, limiter=trio.CapacityLimiter(1))
        for warning in self._warnings:
            self._warn(warning)
        if self._protected:
            self._nursery.start_soon(self._end_when_exposed, process)
        return process

    def _start(
        self, command: Sequence[str], env: Mapping[str, str], stdio: tuple[int, int, int]
    ) -> Process:
        config, sandbox = self._config, self._sandbox
        view = View(self._warnings.append)
        view.grant(sandbox)
        bwrap = _find_bubblewrap(view)
        cache = caches.use(config, self._stack) if runner_of(config) else None
        install = None
        if cache and not sandbox.network and (words := installs.command(config)):
            cache /= caches.digest(installs.settings(config.unfilled.env))
            if not cache.exists():
                install = self._install([command[0], *words], env, cache, view)
        if not sandbox.network:
            env = {**env, **installs.OFFLINE}
        server = self._step(view, sandbox, command, env, (cache, cache) if cache else None)
        self._protected = {one: self._files.hold(one) for one in view.protected}
        if exposed := view.exposed(sandbox.own_files):
            try:
                self._stack.enter_context(exposed_files.recorded(exposed))
            except OSError as error:
                raise refusals.refused(
                    f"{quoted(str(exposed_files.folder()))} cannot be written: {error.strerror}",
                    'Set MCPSUP_HOME to another folder, or keep the config out of "sandbox.write".',
                ) from None
        arguments = (one.rpartition("=")[2] for one in command[1:])
        for path in view.unseen(one for one in arguments if one.startswith("/")):
            self._warnings.append(
                f"its argument {quoted(path)} is hidden by its sandbox. "
                'If it needs that, add it to "sandbox.read" or "sandbox.write".'
            )
        # bubblewrap itself gets no other variables: LD_PRELOAD, say, would run code outside.
        markers = {one: env[one] for one in env if one.startswith(environment.MARKER_PREFIX)}
        return bubblewrap.start(bwrap, server, install, self._files, env=markers, stdio=stdio)

    def _install(
        self, command: Sequence[str], env: Mapping[str, str], cache: Path, servers: View
    ) -> bubblewrap.Install:
        fresh = cache.with_name(f"installing-{secrets.token_hex(8)}")
        fresh.mkdir()
        self._stack.callback(shutil.rmtree, fresh, ignore_errors=True)
        view = View(lambda _: None, distrusts=servers.mounts.lets_write)
        rules = Sandbox(network=True, deny_read=self._sandbox.deny_read)
        for file in (route := follow(command[0])).real, *route.links:
            if servers.mounts.lets_write(file):
                raise refusals.refused(
                    f"it could change {quoted(str(file))}, which would install it with a network",
                    'Use a runner outside "sandbox.write", or set "network": true.',
                )
        step = self._step(view, rules, command, installs.variables(env), (fresh, cache))
        return bubblewrap.Install(step, fresh, cache)

    def _step(
        self,
        view: View,
        sandbox: Sandbox,
        command: Sequence[str],
        env: Mapping[str, str],
        cache: tuple[Path, Path] | None,
    ) -> bubblewrap.Step:
        """Complete the view. `cache` is a folder, and where the command is to find it."""
        programs = Programs(view, self._cwd, env)
        programs.add_command(command)
        for path in places.certificates(env):
            view.show(path)
        for folder in filter(None, (str(self._cwd), env.get("HOME"))):
            view.add_folder(folder)
        if cache:
            self._copy_settings(view)
        view.protect(sandbox)
        temp = Path("/var/tmp" if view.mounts.shows(Path("/tmp")) else "/tmp")
        own = caches.variables(cache[1] if cache else temp / ".cache")
        if programs.uv_pythons:
            own["UV_PYTHON_INSTALL_DIR"] = str(programs.uv_pythons)
        if cache:
            view.mounts[cache[1]] = Mount("write", str(cache[0]))
        else:  # what the entry itself sets stays
            own = {name: value for name, value in own.items() if name not in self._config.env}
        view.mounts.pin_folders()
        view.mounts.seal_ways_through_scratch()
        dropped = {*_DROPPED} - self._config.env.keys()
        dropped.update(runner_settings.npm_variables(env, "cache") if cache else ())
        env = {"TMPDIR": str(temp)} | {one: env[one] for one in env if one not in dropped} | own
        options = mounts.arguments(view.mounts, network=sandbox.network, cwd=self._cwd, env=env)
        return bubblewrap.Step(options, command, sandbox.network, tuple(env))

    def _copy_settings(self, view: View) -> None:
        for path in runner_settings.config_files(self._config):
            route = follow(path)
            place = follow(path.parent).real / path.name
            is_theirs = any(map(view.is_writable, (route.real, *route.links)))
            if not (is_theirs or view.mounts.shows(place)) and is_file(route.real):
                with contextlib.suppress(OSError):
                    text = installs.without_credentials(route.real.read_bytes())
                    view.mounts[place] = Mount("copy", str(self._files.add(text)))
                    view.add_folder(path.parent)

    async def _end_when_exposed(self, process: Process) -> None:
        """A mount goes when its file is replaced from outside. Only a new sandbox has it again."""
        with name_events.watching(self._protected) as changed:
            while True:
                for path, held in self._protected.items():
                    if bubblewrap.identity(path) != held:
                        process.kill_group()
                        self._warn(f"it was ended, since its sandbox must protect the new {path}")
                        return
                with trio.move_on_after(_CHECK_EVERY):
                    await changed()


@contextlib.asynccontextmanager
async def open_sandbox(
    config: ServerConfig, warn: Callable[[str], None]
) -> AsyncIterator[SandboxLaunch]:
    """End its process before leaving the block."""
    stack = contextlib.ExitStack()
    try:
        async with open_plain_nursery() as nursery:
            yield SandboxLaunch(config, warn, stack, nursery)
            nursery.cancel_scope.cancel()
    finally:
        with trio.CancelScope(shield=True):  # it may delete half of an installation
            await trio.to_thread.run_sync(stack.close, limiter=trio.CapacityLimiter(1))


def _find_bubblewrap(view: View) -> str:
    """On our own PATH, but not where the server could have put one."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        if found := shutil.which("bwrap", path=folder):
            route = follow(found)
            if not any(map(view.is_writable, (route.real, *route.links))):
                return found
    raise refusals.refused(
        "bubblewrap's \"bwrap\" is not on mcpsup's PATH, outside the folders that it may write",
        'Install it, as with "apt install bubblewrap".',
    )
