"""`open_supervisor`, and `run_supervisor` for hosts that cannot hold a block open."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import attrs
import trio

from mcpsup import storage
from mcpsup.config.discovery import discover_config
from mcpsup.config.files import user_path
from mcpsup.config.load import ConfigSource, load_config
from mcpsup.config.model import Config
from mcpsup.errors import CallFailed, ConfigError, FailureKind
from mcpsup.library.callbacks import CallbackRunner, OnEvent, OnQuestion, relay_events
from mcpsup.library.host import Host
from mcpsup.library.host_spans import HostSpans
from mcpsup.library.starting import OnStart, for_the_core
from mcpsup.library.supervisor import Supervisor
from mcpsup.library.unknown_names import tell_in_memory_servers
from mcpsup.nurseries import open_plain_nursery
from mcpsup.observe.states import COMING_UP, State
from mcpsup.observe.status import start_by_method
from mcpsup.observe.streams import Broadcast
from mcpsup.protocol.client_info import checked
from mcpsup.routing.config_watch import follow_files
from mcpsup.routing.gateway import Gateway, open_gateway
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.caller import Client
from mcpsup.supervision.send_rules import ServerPolicy


@asynccontextmanager
async def open_supervisor(
    config: ConfigSource | None = None,
    *,
    project_dir: str | os.PathLike[str] | None = None,
    home: str | os.PathLike[str] | None = None,
    client_info: Mapping[str, Any] | None = None,
    lock: str | os.PathLike[str] | None = None,
    wait: bool = True,
    strict: bool = False,
    watch: bool = False,
    on_event: OnEvent | None = None,
    on_elicit: OnQuestion | None = None,
    on_sample: OnQuestion | None = None,
    on_start: OnStart | None = None,
) -> AsyncIterator[Supervisor]:
    """Keep the servers of `config` (a path, a dict or a `Config`) running during the block.

    Without `config`, it is what `discover_config` finds.

    Args:
        project_dir: Where servers run. The default is the current folder.
        home: This supervisor's state folder, in place of `MCPSUP_HOME`. The default for a config
            that was discovered in a `home` is that one.
        client_info: Who servers are told that their client is, with a "name" and a "version".
        lock: The lock file, in place of one beside the config. While it is missing, every tool
            is withheld.
        wait: Wait for the servers' first start, up to `startupWait`.
        strict: Raise `ConfigError` for a bad entry. Wait for every first start, however long
            its `connectTimeout`, and raise `CallFailed` as soon as one fails.
        watch: Reload whenever the config's files change.
        on_event: Called with each event of level "info" or above.
        on_elicit: Answers a server's question for the user, with MCP's result as a dict.
        on_sample: Answers a server's request for a model's completion, likewise.
        on_start: Called with each `NewProcess`, before that gets any other call but `afterStart`.
            An exception is a failed start.
    """
    home = config.home if home is None and isinstance(config, Config) else home
    host = Host(checked(client_info), storage.checked_home(home))
    if config is None:
        loaded = discover_config(project_dir, home=host.home)
    else:
        with host.applied():
            loaded = load_config(config, project_dir=project_dir)
    if strict:
        _require_sound_entries(loaded)
    # Roots are always offered, even if there are none yet, so that `set_roots` can follow.
    loaded = attrs.evolve(loaded, roots=loaded.roots or ())
    broadcast = Broadcast()
    runner = CallbackRunner(on_elicit, on_sample, broadcast)
    client = Client(runner, runner.notify, name="library")
    client.introduce(runner.capabilities, host.identity)
    folder = None if project_dir is None else user_path(project_dir)
    policy = ServerPolicy(
        how_to_start=None if loaded.is_one_shot else start_by_method,
        on_start=for_the_core(on_start),
        lock=True if lock is None else user_path(lock).absolute(),
    )

    async def supervise(task_status: trio.TaskStatus[Supervisor]) -> None:
        async with (
            relay_events(on_event, broadcast),
            open_gateway(loaded, client, broadcast, folder, policy=policy) as gateway,
            open_plain_nursery() as nursery,
        ):
            HostSpans(gateway).attach()
            if any(one.in_memory for one in loaded.servers.values()):
                tell_in_memory_servers(gateway)
            if watch:
                nursery.start_soon(follow_files, gateway)
            if strict:
                await _require_clean_start(gateway)
            elif wait:
                await gateway.waits.started()
            if (strict or wait) and (collisions := gateway.catalog.collisions()):
                raise ConfigError("\n".join(collisions))
            task_status.started(Supervisor(gateway, client, host))
            await host.closing.wait()
            nursery.cancel_scope.cancel()

    async with open_plain_nursery() as outer:
        yield await outer.start(host.run, supervise)
        host.closing.set()


async def run_supervisor(
    config: ConfigSource | None = None,
    *,
    task_status: trio.TaskStatus[Supervisor],
    **options: Any,
) -> None:
    """For `nursery.start`, which returns the `Supervisor`. It runs until closed or cancelled.

    The options are those of `open_supervisor`. Give them with `functools.partial`.
    """
    async with open_supervisor(config, **options) as supervisor:
        task_status.started(supervisor)
        await supervisor._host.closing.wait()


def _require_sound_entries(config: Config) -> None:
    if problems := [one.problem.message for one in config.servers.values() if one.problem]:
        raise ConfigError("\n".join([*problems, *config.warnings]))


async def _require_clean_start(gateway: Gateway) -> None:
    """Wait for every first start, and raise as soon as one fails."""
    actors = list(gateway.servers.actors.values())

    async def watch(actor: Actor) -> None:
        await gateway.waits.until(lambda: actor.last_failure or actor.state not in COMING_UP, actor)
        if actor.last_failure is not None:
            nursery.cancel_scope.cancel()

    async with open_plain_nursery() as nursery:
        for actor in actors:
            nursery.start_soon(watch, actor)
    for actor in actors:
        if actor.last_failure is not None:
            kind: FailureKind = "needs_auth" if actor.state is State.NEEDS_AUTH else "unavailable"
            raise CallFailed(kind, actor.name, str(actor.last_failure))
