"""What `--verify` can find, in words: what happened, and what to try."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from mcpsup.chaos.causes import Suspect
from mcpsup.chaos.history import Readback
from mcpsup.config.model import ServerConfig
from mcpsup.text import count


class Finding(Struct, frozen=True):
    """All of one server's writes that went wrong in the same way, or a check that was no proof."""

    server: str
    kind: Literal["lost", "phantom", "duplicate", "unchecked"]
    message: str
    remedy: str
    suspects: Sequence[Suspect] = ()


def lost(config: ServerConfig, suspects: list[Suspect], total: int) -> Finding:
    what = "session" if config.is_remote else "process"
    match suspects[0].cause:
        case "overlap":
            why = "while another write was running"
            remedy = (
                "Have the server lock its data from reading it to writing it back."
                if config.max_concurrency == 1
                else 'Set "maxConcurrency": 1 for this server, or have it lock its data from '
                "reading it to writing it back."
            )
        case "process_end":
            why = f"when their {what} ended ({_by_fault(suspects)})"
            remedy = (
                "Have the server write to disk before it answers. If it rewrites a file, have it "
                "write a new one and rename that, so that a crash cannot destroy the old data."
            )
        case "wiped":
            fault = suspects[0].fault
            why = f"up to a {fault.kind}" if fault else "up to a moment between faults"
            why += ": nothing from before it is left, though later writes were kept"
            remedy = (
                "If the server rewrites a file in place, have it write a new one and rename that. "
                "Otherwise have it write to disk before it answers."
            )
            if fault is None and config.max_concurrency > 1:
                remedy += ' Also try "maxConcurrency": 1, since a call may read half a file.'
        case _:
            why = f"with no other write running, and no end of the {what} to explain it"
            remedy = (
                "Check that the server answers with an error when it cannot store a write, and "
                "that nothing else changes its data."
            )
    if config.replicas > 1:
        remedy += ' Also try "replicas": 1, since its processes may not share their data safely.'
    if config.standby:
        remedy += ' Also try it without "standby", which may have loaded the data too early.'
    message = f"lost {len(suspects):,} of {count(total, 'acknowledged write')} {why}."
    return Finding(config.name, "lost", message, remedy, suspects)


def phantom(config: ServerConfig, suspects: list[Suspect]) -> Finding:
    told = ", ".join(sorted({one.call.outcome for one in suspects}))
    message = (
        f"stored {count(len(suspects), 'write')} whose caller was told that it did not run "
        f"({told}){_after(suspects)}."
    )
    remedy = (
        "Check whether the server, or a gateway in front of it, refuses a request after running "
        "it, as with status 401 or 429."
        if config.url
        else "mcpsup says that only of a call that no process has read. Please report this run."
    )
    return Finding(config.name, "phantom", message, remedy, suspects)


def duplicate(config: ServerConfig, suspects: list[Suspect]) -> Finding:
    message = f"stored {count(len(suspects), 'resent write')} twice{_after(suspects)}."
    remedy = (
        'The tool is not safe to repeat. Take it out of "replayTools", correct its readOnlyHint '
        'or idempotentHint, or set "replay": "never".'
    )
    return Finding(config.name, "duplicate", message, remedy, suspects)


def read_failed(readback: Readback, *, is_down: bool) -> Finding:
    why = f"{readback.tool} failed: {readback.failure}"
    remedy = "Check the arguments of --verify. If they are right, a fault may have spoilt the data."
    if is_down:
        remedy = "See its stderr for why it does not start. A fault may have spoilt its data."
    return _unchecked(readback.server, why, remedy)


def nothing_written(server: str, calls: int) -> Finding:
    why = f"no write succeeded during the faults, of {count(calls, 'call')} with a marker."
    return _unchecked(server, why, "Check the tools and arguments of --call.")


def nothing_shown(readback: Readback) -> Finding:
    why = f"{readback.tool} shows no write of this run."
    return _unchecked(readback.server, why, "Name a tool of the server that gets the writes.")


def part_shown(server: str, readback: Readback, absent: int, total: int) -> Finding:
    lacks = f"{readback.tool} lacks {absent:,} of {count(total, 'acknowledged write')}"
    if readback.is_partial:
        why = f"{lacks}, but says that there is more, and its next page could not be asked for."
        return _unchecked(server, why, "Give it a higher limit, or shorten --duration.")
    why = f"{lacks}, but it drops older writes as new ones come."
    remedy = "If it shows only the latest, raise its limit. If the writes replace each other, put "
    return _unchecked(server, why, remedy + "{id} in their key.")


def control_unseen(
    server: str, tool: str, readbacks: list[Readback], absent: int, total: int
) -> Finding:
    readers = " and ".join(dict.fromkeys(one.tool for one in readbacks))
    why = (
        f"{absent:,} of {count(total, 'acknowledged write')} by {tool} did not show in {readers}, "
        "even those made alone after healing. Either the server does not store them, or the "
        "result leaves them out."
    )
    remedy = "Check that the result has the field with {id} in it, and is not cut short by a limit."
    return _unchecked(server, why, remedy)


def _unchecked(server: str, why: str, remedy: str) -> Finding:
    return Finding(server, "unchecked", f"could not be verified: {why}", remedy)


def _by_fault(suspects: list[Suspect]) -> str:
    kinds = Counter(one.fault.kind for one in suspects if one.fault)
    names = {"restart": "the restart before the last read", "crash": "a crash of its own"}
    return ", ".join(f"{names.get(kind, kind)}: {number:,}" for kind, number in kinds.most_common())


def _after(suspects: list[Suspect]) -> str:
    return f", after a fault ({kinds})" if (kinds := _by_fault(suspects)) else ""
