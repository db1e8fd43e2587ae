"""What the lifecycle has its child do, in the order given."""

from msgspec import Struct

from mcpsup.transports.base import Failure


class Launch(Struct, frozen=True):
    is_restart: bool


class Attach(Struct, frozen=True):
    """Begin to send calls to the worker."""


class ReportDrain(Struct, frozen=True):
    """Say which calls are waited for."""


class PauseQueue(Struct, frozen=True):
    """Send no more calls to the worker."""


class StopWorker(Struct, frozen=True):
    """Tell the worker to end its process or connection."""


class Detach(Struct, frozen=True):
    """Resend or fail the calls that the worker had."""

    failure: Failure


class ReportEnd(Struct, frozen=True):
    failure: Failure
    retry_in: float | None
    gave_up: bool = False


class ReportReplacement(Struct, frozen=True):
    """Say why a worker that runs is replaced. With `is_failure`, the status keeps the cause."""

    cause: str
    is_failure: bool = False


class AskForSuccessor(Struct, frozen=True):
    """Say why the worker is to be replaced by one that starts beside it."""

    cause: str


class QueueForStart(Struct, frozen=True):
    """Wait for a turn among the first starts."""


class StartOutOfTurn(Struct, frozen=True):
    """Someone is waiting for it, so it need not wait for its turn."""


class DropStandby(Struct, frozen=True):
    """It is as outdated as the worker."""


class DelayStandby(Struct, frozen=True):
    until: float


Change = (
    Launch
    | Attach
    | PauseQueue
    | StopWorker
    | Detach
    | QueueForStart
    | StartOutOfTurn
    | DropStandby
    | DelayStandby
)
Report = ReportEnd | ReportReplacement | ReportDrain | AskForSuccessor
Action = Change | Report
