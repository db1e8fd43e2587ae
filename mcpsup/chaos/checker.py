"""Judging a history against the guarantees. It knows them, but none of the code that keeps them."""

import bisect
import itertools
from collections.abc import Iterator
from typing import Final

import attrs

from mcpsup.chaos.history import DID_NOT_RUN, CallRecord, History, ProcessRecord
from mcpsup.chaos.key_checker import broken_promises
from mcpsup.config.model import ServerConfig
from mcpsup.observe.events import CallEnded, CallResent, Event, ServerEnded, StateChanged, Warned
from mcpsup.observe.states import COMING_UP, TRANSITIONS, State
from mcpsup.text import seconds, shorten
from mcpsup.transports.base import SessionLost

_STEADY: Final = 10
_SETUP_ROOTS_WAIT: Final = 5  # a start may wait this long for roots, before any probe
_INSTANT: Final = 1e-6


@attrs.frozen
class Violation:
    """One case in which a run broke a guarantee."""

    rule: str
    server: str | None
    message: str


def check(history: History) -> list[Violation]:
    processes = {record.number: record for record in history.processes}
    violations = []
    for call in history.calls:
        found = [one for request in call.requests or [call] for one in _ending(request, history)]
        found += _effects(call, history, processes)
        if call.requests:
            effects = history.effects.get(call.number, [])
            found += [("keys", what) for what in broken_promises(call, effects)]
        violations += [
            Violation(rule, call.server, f"call {call.number} {what}") for rule, what in found
        ]
    for record in history.processes:
        violations += _health(record, history)
    for name, config in history.configs.items():
        violations += _backoff(name, config, history)
    violations += _events(history)
    return violations + [
        Violation(rule, server, shorten(f"{what}: expected {expected}, found {found}", 1000))
        for rule, server, what, expected, found in history.comparisons
        if expected != found
    ]


def hang_bound(config: ServerConfig, *, had_work: bool) -> float:
    """How long a silent server may last, by the documented rules."""
    health = config.health
    probing = health.interval + max(health.failures, 2) * health.timeout
    excuse = config.max_timeout if had_work else 0
    return probing + excuse + config.stop_timeout


def _ending(call: CallRecord, history: History) -> Iterator[tuple[str, str]]:
    if len(call.outcomes) != 1:
        yield "once", f"ended {len(call.outcomes)} times: {', '.join(call.outcomes) or 'never'}"
    elif call.must_succeed and (
        call.outcomes != ("ok",) or call.ended > call.deadline + history.slack
    ):
        yield "isolation", f"met no fault, yet ended as {call.outcomes[0]} after {_took(call)}"
    elif call.ended > call.deadline + history.slack:
        yield "deadline", f"ended after {_took(call)}, past its deadline"
    if call.answer_for not in (None, call.number):
        yield "crossing", f"got the answer to call {call.answer_for}"


def _effects(
    call: CallRecord, history: History, processes: dict[int, ProcessRecord]
) -> Iterator[tuple[str, str]]:
    if not call.outcomes:
        return
    effects, outcome = history.effects.get(call.number, []), call.outcomes[0]
    most = 0 if outcome in DID_NOT_RUN else 1 if call.is_write else 2
    if not (outcome == "ok") <= len(effects) <= most:
        kind = "write" if call.is_write else "read"
        yield "effects", f"is a {kind} that ended as {outcome}, and ran {len(effects)} times"
    if any(processes[record].began > call.ended for record in effects if record in processes):
        yield "effects", f"was sent to a new process after it had ended as {outcome}"
    config = history.configs[call.server]
    if outcome == "outcome_unknown" and config.replicas > 1 and not config.url:
        ends = [processes[record].ended for record in effects if record in processes]
        if min(ends, default=call.ended) > call.ended + history.slack:
            yield "isolation", "was cut off, though the replica that had it went on"
    if call.answer_by is not None and [call.answer_by] != effects[-1:]:
        yield "crossing", "was answered by another generation than the last one to run it"


def _health(record: ProcessRecord, history: History) -> Iterator[Violation]:
    config = history.configs[record.server]
    if record.was_found_hung and record.stalled is None:
        yield Violation(
            "busy", record.server, f"process {record.number} was ended as hung, unharmed"
        )
    if record.stalled is not None and record.is_frozen:
        starting = record.began + config.connect_timeout + config.stop_timeout
        due = max(record.stalled + hang_bound(config, had_work=record.had_work), starting)
        due += config.connect_timeout * config.standby  # it may take over, and be asked to list
        due += _SETUP_ROOTS_WAIT * bool(config.after_start or config.restore_tools)
        # A session also waits out the calls of the others, and then those that overtook its probe.
        due += (config.max_timeout + 2 * config.health.timeout) * config.is_remote
        if min(record.ended, history.ended) > due + history.slack:
            waited = seconds(due - record.stalled)
            yield Violation(
                "hung", record.server, f"process {record.number} outlived a freeze by {waited}"
            )
    if record.ended > history.ended:
        yield Violation("leftovers", record.server, f"process {record.number} never ended")


def _starts_of_second_copies(name: str, history: History) -> Iterator[float]:
    """The copy for the other era may start just as the first one crashes."""
    for time, event in history.events:
        match event:
            case StateChanged(state=State.STARTING, role=str()) if event.server == name:
                yield time


def _is_of_replacement(event: Event) -> bool:
    """Under `restart.overlap`, one that does not come up is no crash of the server."""
    return isinstance(event, ServerEnded) and (event.role or "").endswith("replacement")


def _ran_side_by_side(processes: list[ProcessRecord], since: float, until: float) -> bool:
    """As a replacement does, which has no history of crashes."""
    near = [one for one in processes if one.began <= until and one.ended >= since]
    return any(second.began < first.ended for first, second in itertools.pairwise(near))


def _backoff(name: str, config: ServerConfig, history: History) -> Iterator[Violation]:
    """Check the delays between restarts. A streak of crashes that is in doubt counts as new."""
    if config.standby or config.stateful or config.replicas > 1:
        return  # several of its processes start side by side
    processes = [record for record in history.processes if record.server == name]
    # A process may begin and end at the same instant.
    starts = sorted(min(record.began, record.ended - _INSTANT / 2) for record in processes)
    for time in _starts_of_second_copies(name, history):
        if (index := bisect.bisect_left(starts, time - _INSTANT)) < len(starts):
            del starts[index]
    commands = [time for time, server in history.commands if server == name]
    policy, streak, previous = config.restart, 0, history.began
    has_crashed = False
    for time, event in history.events:
        if event.server != name or _is_of_replacement(event):
            continue
        if isinstance(event, StateChanged) and event.state in COMING_UP and not has_crashed:
            streak = 0
        has_crashed = isinstance(event, ServerEnded) or (
            has_crashed and isinstance(event, CallResent | CallEnded)
        )
        if not isinstance(event, ServerEnded) or isinstance(event.failure, SessionLost):
            continue
        index = bisect.bisect_left(starts, time)
        ages = [
            one.ended - one.began for one in processes if abs(one.ended - time) <= history.slack
        ]
        is_steady = max(ages, default=0) >= min(_STEADY, policy.window) - history.slack
        following = starts[index] if index < len(starts) else history.ended
        if (
            is_steady
            or event.gave_up
            or (policy.overlap and _ran_side_by_side(processes, previous, following))
            or any(previous <= one <= following + _INSTANT for one in commands)
        ):
            streak = 0
        least = min(policy.backoff * 2 ** min(streak - 1, 60), policy.max_backoff) if streak else 0
        if index < len(starts) and following - time < least - history.slack:
            waited = f"{seconds(following - time)}, not {seconds(least)}"
            yield Violation("backoff", name, f"after {streak + 1} quick crashes it waited {waited}")
        streak, previous = streak + 1, time


def _events(history: History) -> Iterator[Violation]:
    for _, event in history.events:
        if isinstance(event, StateChanged) and event.state not in TRANSITIONS[event.previous]:
            yield Violation("transition", event.server, f"{event.previous} led to {event.state}")
        if isinstance(event, ServerEnded | Warned) and "an error inside mcpsup" in str(event):
            yield Violation("bug", event.server, str(event))


def _took(call: CallRecord) -> str:
    return seconds(call.ended - call.began)
