"""The last step of routing for a tool call with an idempotency key.

It comes after the name has been looked up, so a key opens no way to a tool that the caller may not
call now. A key is the same for all clients, since a retry seldom comes on the first connection. The
exception is a `stateful` server, where each client has its own keys, as it has its own process.
"""

from collections.abc import Callable
from functools import partial

from msgspec import structs

from mcpsup.errors import ServerError
from mcpsup.protocol.codec import Json, as_scalar
from mcpsup.protocol.messages import INVALID_PARAMS
from mcpsup.routing.idempotency import outcomes
from mcpsup.routing.idempotency.attended_call import AttendedCall
from mcpsup.routing.idempotency.digests import digest
from mcpsup.routing.idempotency.running_call import RunningCall, answer
from mcpsup.routing.idempotency.store import KeyStore, Record
from mcpsup.supervision import call_failures
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.deadlines import Deadlines
from mcpsup.supervision.messages import Submit
from mcpsup.supervision.reply import Reply, Route
from mcpsup.supervision.request import IDEMPOTENCY_KEY, CallRequest, check_key
from mcpsup.supervision.table import ServerTable


class KeyedCalls:
    """Sends a key's first call to the actor. A later one joins it, or gets its stored outcome."""

    def __init__(
        self,
        table: ServerTable,
        deadlines: Deadlines,
        record_late: Callable[[CallRequest, Reply], None],
    ) -> None:
        self._table = table
        self._deadlines = deadlines
        self._record_late = record_late
        self._store = KeyStore(deadlines)

    def submit(self, submit: Submit, actor: Actor) -> None:
        request, reply = submit.request, submit.reply
        try:
            record = self._record_for(submit)
        except ValueError as error:
            reply.set(ServerError(INVALID_PARAMS, f"the call did not run: {error}"))
            return
        except TypeError as error:  # a host's arguments that are not JSON
            reply.set(error)
            return
        if record is None:
            why = "too many idempotency keys are in use. Try again later, or call without a key."
            reply.set(call_failures.did_not_run(actor.name, why, "overloaded"))
        elif record.running is not None:
            record.running.join(request, reply)
        elif not record.has_ended or _is_next_round(record, request.params):
            self._start(record, submit, actor)
        else:
            reply.shares_attempt = True
            answer(request, reply, self._store.outcome_of(record), record.notice)

    def _record_for(self, submit: Submit) -> Record | None:
        """The key's record, which may be new. Raises ValueError if the key cannot be used."""
        client, params, route = submit.request.client, submit.request.params, submit.route
        key = digest(check_key(as_scalar(params["_meta"][IDEMPOTENCY_KEY])))
        call = digest([route.server, route.name, params.get("arguments", {})])
        known = list(self._store.find(key, client))
        if same := next((one for one in known if one.call == call), None):
            return same
        if known:
            raise ValueError(
                "its idempotency key was used with another tool or other arguments. "
                "Give each new call a new key."
            )
        owner = client.id if self._table.configs[route.server].stateful else None
        return self._store.add((key, owner), route.server, call, client)

    def _start(self, record: Record, submit: Submit, actor: Actor) -> None:
        request, config = submit.request, self._table.configs[actor.name]
        kind = AttendedCall if request.is_attended else RunningCall
        running = kind(request, config, self._deadlines, partial(self._on_end, record))
        record.running, record.is_automatic = running, request.is_attended
        running.note_route(submit.route)
        running.join(request, submit.reply)
        route = _without_key(submit.route) if request.is_attended else submit.route
        actor.send(Submit(request, route, running))

    def _on_end(self, record: Record, running: RunningCall) -> None:
        record.running, outcome = None, running.outcome
        assert outcome is not None
        if not running.attempts or outcomes.did_not_run(outcome):
            self._store.release(record)
        else:
            record.notice, record.next_round = running.notice, None
            if isinstance(outcome, dict) and outcomes.is_unfinished(outcome):
                record.next_round = digest(outcome.get("requestState"))
            self._store.keep(record, outcome)
        if running.attempts and running.first_caller is None and not running.request.is_attended:
            self._record_late(running.request, running)


def _without_key(route: Route) -> Route:
    """A server that is itself an mcpsup would let a keyed call go on after its cancellation."""
    params = dict(route.params)
    if meta := {name: one for name, one in params.pop("_meta").items() if name != IDEMPOTENCY_KEY}:
        params["_meta"] = meta
    return structs.replace(route, params=params)


def _is_next_round(record: Record, params: Json) -> bool:
    """Whether this answers the stored `input_required`, and does not repeat an earlier round."""
    is_round = record.next_round is not None and params.keys() & {"requestState", "inputResponses"}
    return bool(is_round) and digest(params.get("requestState")) == record.next_round
