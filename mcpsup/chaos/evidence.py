"""What a server said when something went wrong, for the report."""

import trio

from mcpsup.chaos.history import History
from mcpsup.errors import CallFailed
from mcpsup.observe.events import ServerEnded, ServerOutput
from mcpsup.observe.states import State
from mcpsup.observe.status import ServerStatus
from mcpsup.protocol.codec import as_list, as_object, as_scalar
from mcpsup.supervision.reply import Outcome
from mcpsup.text import seconds
from mcpsup.transports.base import Failure


def error_text(error: Outcome | None) -> str:
    """The words of an exception, or of a result with `isError`."""
    if isinstance(error, dict):
        texts = (as_scalar(as_object(block).get("text")) for block in as_list(error.get("content")))
        return " ".join(text for text in texts if isinstance(text, str)) or "an error with no text"
    return error.message if isinstance(error, CallFailed) else str(error)


def why_down(status: ServerStatus, since: float, history: History) -> Failure | None:
    """Why a server has not answered since then. None if it has been up all the while."""
    if status.state is State.READY:  # perhaps only until its next call
        ends = (
            event.failure
            for time, event in reversed(history.events)
            if time > since and isinstance(event, ServerEnded) and event.server == status.name
        )
        return next(ends, None)
    now = trio.current_time()
    latest = next(one for one in reversed(history.processes) if one.server == status.name)
    is_stuck = latest.ended > now and now - latest.began > history.slack
    # A start that is stuck is not a failure yet, so its stderr is only among the events.
    stderr = [
        event.line
        for time, event in history.events
        if isinstance(event, ServerOutput)
        and (event.server, event.stream) == (status.name, "stderr")
        and time >= latest.began
    ]
    failure = status.last_failure
    if failure is not None and (not is_stuck or (failure.exit_status and not stderr)):
        return failure
    cause = f"it is not ready {seconds(round(now - latest.began, 1))} after its latest start"
    return Failure(cause=cause, stderr=tuple(stderr))
