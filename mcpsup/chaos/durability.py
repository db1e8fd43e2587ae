"""The rule `durability`: comparing what callers were told with what was read back."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct

from mcpsup.chaos import findings
from mcpsup.chaos.causes import explain_extras, explain_losses
from mcpsup.chaos.faults import FATAL
from mcpsup.chaos.findings import Finding
from mcpsup.chaos.history import DID_NOT_RUN, CallRecord, History, Readback


class Verdict(Struct):
    """What `--verify` has found."""

    findings: list[Finding] = []
    notes: list[str] = []
    writes: dict[str, dict[str, int]] = {}  # the counts of each server that could be judged


class _Store(Struct, frozen=True):
    """One server's marked calls, and the tools that should show them."""

    server: str
    writes: list[CallRecord]
    readbacks: list[Readback]
    counts: Counter[int]

    @property
    def is_readable(self) -> bool:
        return bool(self.readbacks) and not any(one.failure for one in self.readbacks)

    @property
    def missing(self) -> list[CallRecord]:
        return [one for one in self.writes if one.succeeded and one.number not in self.counts]


def missing(history: History) -> list[CallRecord]:
    """The acknowledged writes that the latest reads should have shown, and have not."""
    return [call for store in _stores(history) if store.is_readable for call in store.missing]


def judge(history: History) -> Verdict:
    verdict = Verdict()
    verdict.findings += [
        findings.read_failed(one, is_down=one.server in history.down)
        for one in history.readbacks
        if one.failure
    ]
    for store in _stores(history) if history.readbacks else ():
        has_writes = any(one.succeeded and not one.is_control for one in store.writes)
        if not has_writes:
            verdict.findings.append(findings.nothing_written(store.server, len(store.writes)))
        elif not store.readbacks:
            verdict.notes.append(
                f"the writes to {store.server} were not checked, since no tool of --verify "
                "shows them. Add a --verify for that server."
            )
        if store.is_readable:
            found = [*_losses(store, history), *_extras(store, history)]
            verdict.findings += found
            verdict.notes += _limits(store, history)
            if has_writes and not any(one.kind == "unchecked" for one in found):
                verdict.writes[store.server] = _tally(store, found)
    if history.readbacks and not (verdict.findings or verdict.writes):
        verdict.findings.append(findings.nothing_shown(history.readbacks[0]))
    return verdict


def _stores(history: History) -> Iterator[_Store]:
    marked = [call for call in history.calls if call.marker]
    shown = {number for one in history.readbacks for number in one.ever_shown}
    # A tool that says it only reads is believed, unless its markers turn up, or no other has any.
    storing = {call.tool for call in marked if not call.is_read_only or call.number in shown}
    by_server = defaultdict(list)
    for call in marked:
        if call.tool in storing or not storing:
            by_server[call.server].append(call)
    for server, writes in by_server.items():
        numbers = {call.number for call in writes}
        # A server with no tool of its own may share its data with one that has.
        readbacks = (
            [one for one in history.readbacks if one.server == server]
            or [one for one in history.readbacks if not numbers.isdisjoint(one.ever_shown)]
            or [one for one in history.readbacks if not (one.server in by_server or one.ever_shown)]
        )
        yield _Store(server, writes, readbacks, sum((one.counts for one in readbacks), Counter()))


def _losses(store: _Store, history: History) -> Iterator[Finding]:
    if not (absent := store.missing):
        return
    total, server = sum(one.succeeded for one in store.writes), store.server
    for readback in store.readbacks:
        if readback.is_partial or readback.drops_older:
            yield findings.part_shown(server, readback, len(absent), total)
            return
    read_at = min(one.time for one in store.readbacks)
    suspects = explain_losses(server, absent, store.counts.keys(), read_at, history)
    for tool in _without_control_writes(store):
        own = [one for one in suspects if one.call.tool == tool]
        writes = [one for one in store.writes if one.tool == tool and one.succeeded]
        last = max((one.number for one in writes if one.number in store.counts), default=-1)
        # The result may be cut short. Only gaps that each lead up to a process's end are no cut.
        gaps = [one for one in own if one.call.number < last]
        gaps = gaps if all(one.cause == "process_end" for one in gaps) else []
        suspects = [one for one in suspects if one.call.tool != tool] + gaps
        if doubtful := len(own) - len(gaps):
            yield findings.control_unseen(server, tool, store.readbacks, doubtful, len(writes))
    for cause in dict.fromkeys(one.cause for one in suspects):
        alike = [one for one in suspects if one.cause == cause]
        yield findings.lost(history.configs[server], alike, total)


def _without_control_writes(store: _Store) -> list[str]:
    """The tools of which no control write has ever shown, though one was acknowledged."""
    controls = [one for one in store.writes if one.is_control and one.succeeded]
    seen = {
        call.tool
        for call in controls
        if any(call.number in one.ever_shown for one in store.readbacks)
    }
    return sorted({call.tool for call in controls} - seen)


def _extras(store: _Store, history: History) -> Iterator[Finding]:
    config = history.configs[store.server]
    shown = {number for one in store.readbacks for number in one.ever_shown}
    phantoms = [one for one in store.writes if one.number in shown and one.outcome in DID_NOT_RUN]
    for calls, describe in (
        (phantoms, findings.phantom),
        (_duplicates(store, history), findings.duplicate),
    ):
        if calls:
            yield describe(config, explain_extras(store.server, calls, shown, history))


def _duplicates(store: _Store, history: History) -> list[CallRecord]:
    """Those that were delivered twice, and show more often than any that was delivered once.

    The count alone proves nothing: a result may well have each write in several places.
    """
    if any(one.pages > 1 for one in store.readbacks):
        return []  # pages may overlap
    usual: Counter[str] = Counter()
    resent = []
    for call in store.writes:
        if len(history.effects.get(call.number, ())) > 1:
            resent.append(call)
        else:
            usual[call.tool] = max(usual[call.tool], store.counts[call.number])
    return [one for one in resent if store.counts[one.number] > usual[one.tool] > 0]


def _limits(store: _Store, history: History) -> Iterator[str]:
    """What a pass does not prove."""
    server = store.server
    ended = {one.server for one in history.faults if one.kind in FATAL}
    ended.update(name for _, name in history.commands)
    if history.configs[server].is_remote or server not in ended:
        yield f"no fault ended a process of {server}, so writes in its memory count as stored"
    for readback in store.readbacks:
        if readback.is_partial and not store.missing:
            yield f"{readback.tool} has more pages, which were not searched for phantom writes"


def _tally(store: _Store, found: list[Finding]) -> dict[str, int]:
    uncertain = [one for one in store.writes if not (one.succeeded or one.outcome in DID_NOT_RUN)]
    return {
        "acknowledged": sum(one.succeeded for one in store.writes),
        **{
            kind: sum(len(one.suspects) for one in found if one.kind == kind)
            for kind in ("lost", "phantom", "duplicate")
        },
        "uncertain": len(uncertain),
        "uncertain_stored": sum(one.number in store.counts for one in uncertain),
    }
