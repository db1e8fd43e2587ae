"""Everything that can arrive in an actor's mailbox, apart from the lifecycle's own commands."""

from collections.abc import Callable

import attrs
import trio

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange
from mcpsup.config.model import ServerConfig
from mcpsup.protocol.codec import Json
from mcpsup.supervision.call import Call
from mcpsup.supervision.caller import Client
from mcpsup.supervision.input_request import InputRequest
from mcpsup.supervision.lifecycle import events
from mcpsup.supervision.reply import Reply, Route
from mcpsup.supervision.request import CallRequest
from mcpsup.transports.base import Failure

# From routing and the dispatcher, for the server as a whole.


@attrs.define
class Submit:
    request: CallRequest
    route: Route
    reply: Reply


@attrs.frozen
class Reconfigure:
    config: ServerConfig


@attrs.frozen
class FiltersChanged:
    """Names have changed, so a filter may now forbid a call that waits."""


@attrs.frozen
class SetRoots:
    """The roots from the config or the library. None if there are none to offer."""

    roots: list[Json] | None


@attrs.frozen
class ClientRootsChanged:
    client: Client


@attrs.frozen
class LogLevelsChanged:
    """A client has set a log level, or one that had has gone."""


@attrs.frozen
class Unsubscribe:
    client: Client
    uri: str


@attrs.frozen
class ClientGone:
    client: Client


@attrs.frozen
class Flush:
    """Call `done`, which tells the sender that its earlier messages have been handled."""

    done: Callable[[], object]


Update = Reconfigure | FiltersChanged | SetRoots | Flush
ClientUpdate = ClientRootsChanged | LogLevelsChanged | Unsubscribe | ClientGone
ServerMessage = Submit | events.Command | Update | ClientUpdate

# From a connection, a caller or the timer, about one call.


@attrs.define
class Answered:
    """The exchange has its result or its error."""

    exchange: Exchange


@attrs.define
class Progressed:
    call: Call
    progress: Json


@attrs.frozen
class Cancelled:
    call: Call
    reason: str


@attrs.define
class Overdue:
    call: Call


@attrs.frozen
class Unblocked:
    """Something that held the waiting calls back is over."""


QueueMessage = Answered | Progressed | Cancelled | Overdue | Unblocked

# From a worker.


@attrs.frozen
class Listed:
    """It has read its lists, and waits for `restored` before it is ready."""

    connection: Connection
    restored: trio.Event


@attrs.frozen
class BecameReady:
    """It can take calls."""


@attrs.frozen
class Notified:
    """Its server has sent a notification, which may be known to be about one request."""

    method: str
    params: Json
    about: Exchange | None


@attrs.frozen
class Asked:
    input_request: InputRequest


@attrs.frozen
class AskEnded:
    input_request: InputRequest


@attrs.frozen
class AnsweredLate:
    """Its server has answered the request with this id, which had been given up."""

    id: int
    is_result: bool  # an error may only confirm the cancellation


@attrs.frozen
class RootsOutdated:
    """Only a new process would take on the current roots."""


@attrs.frozen
class Ended:
    """Nothing is left of its process or connection. This is its last message."""

    failure: Failure


WorkerNews = (
    Listed
    | BecameReady
    | Notified
    | Asked
    | AskEnded
    | AnsweredLate
    | RootsOutdated
    | Unblocked
    | Ended
)


@attrs.frozen
class FromWorker:
    number: int  # of the worker
    news: WorkerNews


# From a monitor.


@attrs.frozen
class StandbyDue:
    """It is time to start a standby."""


@attrs.frozen
class FromMonitor:
    """It is out of date if the monitor's `scope` has been cancelled since."""

    scope: trio.CancelScope
    finding: events.Event | StandbyDue


ChildMessage = QueueMessage | FromWorker | FromMonitor
Post = Callable[[ChildMessage], object]
