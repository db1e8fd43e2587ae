"""What the workers of one child share."""

from collections.abc import Callable

from msgspec import Struct

from mcpsup.supervision import messages
from mcpsup.supervision.call_queue import CallQueue
from mcpsup.supervision.client_registry import ClientRegistry
from mcpsup.supervision.health.session_work import SessionWork
from mcpsup.supervision.list_refresher import Refresh
from mcpsup.supervision.releases.fallback import ChildStarts
from mcpsup.supervision.roots_gate import RootsHistory
from mcpsup.supervision.setup.setup_log import SetupLog


class WorkerContext(Struct, frozen=True):
    """What a child gives to each of its workers."""

    post: messages.Post  # to the actor's mailbox
    publish: Callable[[Refresh], object]  # a listing, to the dispatcher
    queue: CallQueue  # to read
    clients: ClientRegistry  # to read
    roots_history: RootsHistory
    setup_log: SetupLog
    starts: ChildStarts
    sessions: SessionWork
    on_broken: Callable[[], None]  # before the verdict is posted
    is_owner_silent_since: Callable[[float], bool]  # for a guest
