"""One seeded run of the real supervisor and sessions: faults first, then a healed phase."""

import contextlib
import random

import trio
from trio._core import _run as scheduler
from trio.testing import MockClock

from mcpsup import Error, ServerHung, testing
from mcpsup.chaos.checker import check
from mcpsup.chaos.history import Fault, History
from mcpsup.observe.streams import Broadcast
from mcpsup.routing.gateway import open_gateway
from mcpsup.sidecar.client_view import View
from mcpsup.supervision.caller import Client
from tests.simulation.clients import SimulatedClient
from tests.simulation.retries import Retries
from tests.simulation.servers import FLAWS, URL, SimulatedServer
from tests.simulation.setups import FIRST_TOOLS, SETUP_TOOLS
from tests.support.memory import MODERN, tool

STORM = 40  # seconds
LULL = 30  # in which the longest call, hang and cooldown end
TIME_LIMIT = 5000
DEFAULTS = {
    "timeout": 8,
    "maxTimeout": 12,
    "connectTimeout": 4,
    "stopTimeout": 0,
    "health": {"interval": 2, "timeout": 1},
    "restart": {"backoff": 0.25, "maxBackoff": 2, "maxRestarts": 6, "window": 20, "cooldown": 3},
}
OPTIONS = {
    "standby": True,
    "idleStop": 3,
    "start": "lazy",
    "stateful": True,
    "maxConcurrency": 2,
    "maxQueue": 2,
    "forwardCancel": False,
    "maxMemory": 1000,
}
FAULTS = "kill kill freeze deafen delay cut tear pollute fail_starts grow change_tools"
COMMANDS = "restart stop_and_start relaunch reconfigure disable refresh set_roots"
# Every fourth run has some of these too, and their troubles. It takes about twice as long.
RECOVERY_EVERY = 4
RECOVERY_OPTIONS = {
    "afterStart": [
        {"tool": name, "arguments": {"sleep": sleep}}
        for name, sleep in zip(FIRST_TOOLS, (0.3, 0), strict=True)
    ],
    "restoreTools": list(SETUP_TOOLS),
    "replicas": 2,
    "restart": DEFAULTS["restart"] | {"overlap": True},
}
RECOVERY_FAULTS = "fail_setups"
RECOVERY_COMMANDS = "restart relaunch bad_release resize"


class World:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.is_healed = False
        self.given_up = set()  # the calls whose tasks their clients have cancelled
        self.cancelled_at_servers = []  # the calls whose tasks a server was told to cancel
        self.has_roots, self.roots = chance.random() < 0.3, 0  # the root is a number that rises
        # Each run has only some of the troubles, so that rare ones are not drowned by the others.
        self.crash_rate, self.block_rate = chance.choice([0, 0.2, 0.7]), chance.choice([0, 0.1])
        self.troubles = [one for one in f"{FAULTS} {COMMANDS}".split() if chance.random() < 0.5]
        self.servers = {"calm": SimulatedServer("calm", self, health={"interval": 60})}
        self.owners = {}  # the client of each call that has no idempotency key
        self.has_recovery = seed % RECOVERY_EVERY == 1
        if self.has_recovery:
            more = f"{RECOVERY_FAULTS} {RECOVERY_COMMANDS}".split()
            self.troubles = self.troubles[:: chance.choice([1, 3])]
            self.troubles += [one for one in more if chance.random() < 0.6]
        for name in "ab":
            settings = {key: value for key, value in OPTIONS.items() if chance.random() < 0.2}
            settings = self.with_recovery(settings) if self.has_recovery else settings
            self.servers[name] = SimulatedServer(name, self, **settings)
        configs = dict(self.config().servers)
        self.history = History(configs=configs, slack=1e-6)
        self.retries = Retries(self, seed)

    def with_recovery(self, settings):
        chance = self.chance
        settings |= {key: value for key, value in RECOVERY_OPTIONS.items() if chance.random() < 0.5}
        if "stateful" in settings:
            settings.pop("replicas", None)
        if "replicas" in settings and chance.random() < 0.4:
            settings["maxConcurrency"] = 1
        if chance.random() < 0.2:
            settings.pop("maxMemory", None)
            settings |= {"command": "", "url": f"{URL}/0"}
        return settings

    def config(self):
        return testing.config(
            self.servers, defaults=DEFAULTS, roots=["root:///0"] if self.has_roots else None
        )

    async def run(self):
        history, broadcast, tasks = (
            self.history,
            Broadcast(),
            trio.lowlevel.current_statistics().tasks_living,
        )
        broadcast.publish = self.note
        sole = Client() if self.chance.random() < 0.3 else None
        self.has_sole_client = sole is not None
        async with trio.open_nursery() as self.nursery:
            async with open_gateway(self.config(), sole, broadcast) as self.gateway:
                self.view = View(self.gateway)
                others = [] if sole else [Client() for _ in range(self.chance.randint(1, 2))]
                self.clients = [SimulatedClient(self, sole or Client(), is_rough=bool(sole))]
                self.clients += [SimulatedClient(self, one, is_rough=True) for one in others]
                await self.weather_the_storm()
                await self.withdraw_bad_releases()
                await self.retries.retry_all()
                await self.expect_convergence()
                for client in self.clients:
                    client.session.close()
            await trio.sleep(LULL)
            for client in self.clients:
                client.outbox.end()
            await trio.sleep(1)
            history.expect(
                "leftovers", None, "tasks", tasks, trio.lowlevel.current_statistics().tasks_living
            )
            self.nursery.cancel_scope.cancel()
        history.ended = trio.current_time()
        self.renew_deadlines()
        for server in self.servers.values():
            server.deliveries.judge()
        for call in self.cancelled_at_servers:
            is_meant = call.number in self.given_up or not call.is_answered
            what = f"the cancellation of call {call.number} was meant for it"
            history.expect("crossing", call.server, what, True, is_meant)

    def note(self, event):
        self.history.events.append((trio.current_time(), event))
        if isinstance(event, ServerHung):
            self.servers[event.server].hang_reports.append(trio.current_time())

    def renew_deadlines(self):
        """A call may have been queued behind any other that its server answered meanwhile."""
        for call in (one for one in self.history.calls if not one.must_succeed):
            config = self.history.configs[call.server]
            for time in self.servers[call.server].answer_times:
                if call.began <= time <= call.deadline:
                    renewed = min(time + config.timeout, call.began + config.max_timeout)
                    call.deadline = max(call.deadline, renewed)

    async def weather_the_storm(self):
        async def live(client):
            self.nursery.start_soon(client.read)
            await client.greet()
            await self.gateway.waits.ready("calm")
            await client.keep_busy(STORM)

        async def visit():
            await trio.sleep(self.chance.uniform(0, STORM / 2))
            visitor = SimulatedClient(self, Client(), is_rough=True)
            with trio.move_on_after(self.chance.uniform(0, STORM / 2)):
                await live(visitor)
            visitor.leave()

        async with trio.open_nursery() as nursery:
            for client in self.clients:
                nursery.start_soon(live, client)
            if len(self.clients) > 1 and self.chance.random() < 0.5:
                nursery.start_soon(visit)
            nursery.start_soon(self.retries.keep_busy, STORM)
            while self.troubles and trio.current_time() < STORM:
                await trio.sleep(self.chance.choice([0, 0.1, 1, 3, 5]))
                server = self.servers[self.chance.choice("ab")]
                trouble = self.chance.choice(self.troubles)
                if trouble in f"{COMMANDS} {RECOVERY_COMMANDS}".split():
                    nursery.start_soon(self.command, trouble, server)
                elif server.alive:
                    self.history.faults.append(Fault(trio.current_time(), server.name, trouble))
                    self.harm(trouble, server, self.chance.choice(server.alive))
            await trio.sleep_until(STORM)
            self.heal()

    def heal(self):
        self.is_healed = True
        for server in self.servers.values():
            server.failing_starts = server.setups.failures_due = 0
            for process in server.alive:
                process.tears = None

    async def withdraw_bad_releases(self):
        for server in self.servers.values():
            if any(server.release(flaw).items() <= server.settings.items() for flaw in FLAWS):
                await self.command("relaunch", server)

    def harm(self, trouble, server, process):
        match trouble:
            case "kill":
                process.exit(self.chance.choice([0, 1]))
            case "freeze" | "deafen":
                setattr(process, "frozen" if trouble == "freeze" else "deaf", True)
                process.stall(for_good=True)
            case "delay":
                process.delay(self.chance.choice([0.5, 6]))
                process.stall(for_good=False)
            case "tear":
                process.tears = lambda method: True
            case "fail_starts":
                server.failing_starts = self.chance.choice([1, 3, 9])
                process.exit()
            case "fail_setups":
                server.setups.failures_due = self.chance.choice([1, 3, 9])
            case "grow":
                process.size = 2000
            case "change_tools":
                server.tools = [*server.usual_tools, tool(f"new{len(self.history.faults)}")]
                for one in server.alive:
                    one.announce()
            case _:
                getattr(process, trouble)()

    async def command(self, command, server):
        commands = self.gateway.commands
        self.note_command(command, server)
        with contextlib.suppress(Error):
            match command:
                case "restart":
                    await commands.restart(server.name, now=self.is_now(server))
                case "stop_and_start":
                    await commands.stop(server.name, now=self.is_now(server))
                    await trio.sleep(self.chance.choice([0, 2]))
                    self.note_command(command, server)
                    await commands.start(server.name)
                case "set_roots" if self.has_roots:
                    self.roots += 1
                    for name in "ab":
                        self.note_command(command, self.servers[name])
                    await commands.set_roots([{"uri": f"root:///{self.roots}"}])
                case "refresh":
                    await self.gateway.lists.refresh()
                case _:
                    await self.edit(command, server)

    async def edit(self, command, server):
        async def reload(**changes):
            self.note_command(command, server)
            server.settings |= changes
            config = self.config()
            await self.gateway.commands.reload(lambda old: (config, None), wait=False)

        match command:
            case "relaunch":
                await reload(**server.release(len(self.history.commands)))
            case "bad_release":
                flaws = FLAWS if "afterStart" in server.settings else FLAWS[:-1]
                await reload(**server.release(self.chance.choice(flaws)))
            case "resize" if "replicas" in server.settings:
                await reload(replicas=self.chance.randint(1, 3))
            case "reconfigure":
                limit = self.chance.choice([1, 9])
                server.deliveries.limits.append((trio.current_time(), limit))
                await reload(maxConcurrency=limit)
            case "disable":
                await reload(disabled=True)
                await trio.sleep(self.chance.choice([0, 2]))
                await reload(disabled=False)

    def note_command(self, command, server):
        self.history.commands.append((trio.current_time(), server.name))
        server.deliveries.commands.append((trio.current_time(), command))

    def is_now(self, server):
        if now := self.chance.random() < 0.5:
            server.deliveries.commands.append((trio.current_time(), "now"))
        return now

    async def expect_convergence(self):
        expect = self.history.expect
        await trio.sleep(LULL)
        for server in self.servers.values():
            self.expect_its_processes(server)
        for client in self.clients:
            for name in self.servers:
                first = await client.call(name, plain=True)
                last = (
                    await client.call(name, plain=True)
                    if first.outcomes == ("state_lost",)
                    else first
                )
                expect("recovery", name, "a call after the healing", ("ok",), last.outcomes)
                self.expect_own_era(client, self.servers[name], last)
        for client in self.clients:
            client.updated.clear()
        for name, server in self.servers.items():
            for process in server.alive:
                process.touch(f"{name}://doc")
        await trio.sleep(2)
        # A stateful server's catalog comes from a process that no call wakes.
        current = [name for name, one in self.history.configs.items() if not one.stateful]
        tools = sorted(
            f"{name}__{one['name']}" for name in current for one in self.servers[name].tools
        )
        for client in self.clients:
            listed = [
                one for one in await client.current_tools() if one.partition("__")[0] in current
            ]
            expect("convergence", None, "a client's tools", tools, sorted(listed))
            expect(
                "convergence",
                None,
                "updates heard",
                sorted(client.subscribed),
                sorted(client.updated),
            )

    def expect_its_processes(self, server):
        """No replica is missing, and none that was replaced or removed is left."""
        config, is_shared = self.config().servers[server.name], not self.has_sole_client
        most = config.replicas * (1 + config.standby + (server.has_both_eras and is_shared))
        most += len(self.clients) * server.may_be_per_client
        least = 0 if config.idle_stop or config.start == "lazy" else config.replicas
        found = len(server.alive)
        expected = min(max(found, least), most)
        self.history.expect("convergence", server.name, "its processes", expected, found)

    def expect_own_era(self, client, server, call):
        """A failed start may cost a server an era for good, so it must have had none."""
        if server.has_both_eras and not any(
            one.may_have_failed_to_start for one in server.processes
        ):
            eras = [one.era for one in server.processes if one.record.number == call.answer_by]
            own = "modern" if client.revision == MODERN else "legacy"
            self.history.expect("convergence", server.name, "the era of a call", [own], eras)


def _limited_clock():
    """A run that is stuck may be so behind a shield, where no cancellation reaches."""

    def jump(seconds):
        MockClock.jump(clock, seconds)
        if clock.current_time() > TIME_LIMIT:
            raise TimeoutError("the simulation is stuck")

    clock = MockClock(autojump_threshold=0)
    clock.jump = jump
    return clock


def simulate(seed):
    """The history of this seed."""
    world, before = World(seed), scheduler._ALLOW_DETERMINISTIC_SCHEDULING
    # The switch that trio keeps for Hypothesis. The global generator gives the backoff's jitter.
    scheduler._ALLOW_DETERMINISTIC_SCHEDULING = True
    scheduler._r.seed(seed)
    random.seed(seed)
    try:
        trio.run(world.run, clock=_limited_clock())
    finally:
        scheduler._ALLOW_DETERMINISTIC_SCHEDULING = before
    return world.history


def trace(history):
    lines = [(time, str(event)) for time, event in history.events]
    lines += [(one.time, f">>> {one.kind} {one.server}") for one in history.faults]
    lines += [(time, f">>> a command for {server}") for time, server in history.commands]
    lines += [
        (one.began, f"{one}, ran in {history.effects.get(one.number)}") for one in history.calls
    ]
    lines += [(one.began, str(one)) for one in history.processes]
    return [f"{time:9.4f}  {line}" for time, line in sorted(lines, key=lambda pair: pair[0])]


def complaints(seed):
    """Nothing if the seed is clean. Otherwise what is wrong, and the command that repeats it."""
    try:
        found = [f"{one.rule}: {one.server}: {one.message}" for one in check(simulate(seed))]
    except Exception as error:
        found = [f"crash: {error!r}"]
    return found and [*found[:5], f"To repeat: python -m tests.simulation.run --seed {seed}"]
