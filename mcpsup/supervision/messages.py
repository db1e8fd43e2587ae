"""Everything that can arrive in an actor's mailbox, apart from the lifecycle's own commands."""

from collections.abc import Callable

import trio
from msgspec import Struct

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange
from mcpsup.config.model import ServerConfig
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import Era
from mcpsup.supervision.call import Call
from mcpsup.supervision.caller import Client
from mcpsup.supervision.forwarded_listens import ForwardedListen
from mcpsup.supervision.input_request import InputRequest
from mcpsup.supervision.lifecycle import events
from mcpsup.supervision.reply import Reply, Route
from mcpsup.supervision.request import CallRequest
from mcpsup.transports.base import Failure

# From routing and the dispatcher, for the server as a whole.


class Submit(Struct, frozen=True):
    request: CallRequest
    route: Route
    reply: Reply
    earlier: Call | None = None  # as another child had it


class Reconfigure(Struct, frozen=True):
    config: ServerConfig
    may_overlap: bool  # not if the project has moved, since calls must not run in the old one


class FiltersChanged(Struct, frozen=True):
    """Names have changed, so a filter may now forbid a call that waits."""


class SetRoots(Struct, frozen=True):
    """The roots from the config or the library. None if there are none to offer."""

    roots: list[Json] | None


class ClientRootsChanged(Struct, frozen=True):
    client: Client


class LogLevelsChanged(Struct, frozen=True):
    """A client has set a log level, or one that had has gone."""


class Unsubscribe(Struct, frozen=True):
    client: Client
    uri: str


class ClientGone(Struct, frozen=True):
    client: Client


class Meet(Struct, frozen=True):
    """A client of this era has come, or the only client has said who it is."""

    era: Era


class ClientNotified(Struct, frozen=True):
    """A notification that mcpsup does not know, for the one server that the client is before."""

    client: Client
    method: str
    params: Json


class Listen(Struct, frozen=True):
    client: Client
    listen: ForwardedListen
    is_open: bool  # or it has ended


class Flush(Struct, frozen=True):
    """Call `done`, which tells the sender that its earlier messages have been handled."""

    done: Callable[[], object]


Update = Reconfigure | FiltersChanged | SetRoots | Flush
ClientUpdate = (
    ClientRootsChanged
    | LogLevelsChanged
    | Unsubscribe
    | ClientGone
    | Meet
    | ClientNotified
    | Listen
)
ServerMessage = Submit | events.Command | Update | ClientUpdate

# From a connection, a caller or the timer, about one call.


class Answered(Struct, frozen=True):
    """The exchange has its result or its error."""

    exchange: Exchange


class Progressed(Struct, frozen=True):
    call: Call
    request_id: int
    progress: Json


class TaskChanged(Struct, frozen=True):
    """The server has made a task of the exchange, or there is news of that task."""

    exchange: Exchange


class Cancelled(Struct, frozen=True):
    call: Call
    reason: str


class Overdue(Struct, frozen=True):
    call: Call


class Unblocked(Struct, frozen=True):
    """Something that held the waiting calls back is over."""


QueueMessage = Answered | Progressed | TaskChanged | Cancelled | Overdue | Unblocked

# From a worker.


class Listed(Struct, frozen=True):
    """It has read its lists, and waits for `restored` before it is ready."""

    connection: Connection
    restored: trio.Event
    is_final: bool  # or it is asked again after its setup, since a subscription may need a login


class BecameReady(Struct, frozen=True):
    """It can take calls."""


class Notified(Struct, frozen=True):
    """Its server has sent a notification, which may be known to be about one request."""

    method: str
    params: Json
    about: Exchange | None


class Asked(Struct, frozen=True):
    input_request: InputRequest


class AskEnded(Struct, frozen=True):
    input_request: InputRequest


class AnsweredLate(Struct, frozen=True):
    """Its server has answered the request with this id, which had been given up."""

    id: int
    is_result: bool  # an error may only confirm the cancellation


class Ended(Struct, frozen=True):
    """Nothing is left of its process or connection. This is its last message."""

    failure: Failure


WorkerNews = (
    Listed
    | BecameReady
    | Notified
    | Asked
    | AskEnded
    | AnsweredLate
    | events.Outdated
    | events.Broken
    | Unblocked
    | Ended
)


class FromWorker(Struct, frozen=True):
    number: int  # of the worker
    news: WorkerNews


# From a monitor.


class StandbyDue(Struct, frozen=True):
    """It is time to start a standby."""


class FromMonitor(Struct, frozen=True):
    """It is out of date if the monitor's `scope` has been cancelled since."""

    scope: trio.CancelScope
    finding: events.Event | StandbyDue


ChildMessage = QueueMessage | FromWorker | FromMonitor
Post = Callable[[ChildMessage], object]
