"""What the lifecycle has its child do, in the order given."""

import attrs

from mcpsup.transports.base import Failure


@attrs.frozen
class Launch:
    is_restart: bool


@attrs.frozen
class Attach:
    """Begin to send calls to the worker."""


@attrs.frozen
class ReportDrain:
    """Say which calls are waited for."""


@attrs.frozen
class PauseQueue:
    """Send no more calls to the worker."""


@attrs.frozen
class StopWorker:
    """Tell the worker to end its process or connection."""


@attrs.frozen
class Detach:
    """Resend or fail the calls that the worker had."""

    failure: Failure


@attrs.frozen
class ReportEnd:
    failure: Failure
    retry_in: float | None
    gave_up: bool = False


@attrs.frozen
class ReportReplacement:
    """Say why a worker that runs is replaced. With `is_failure`, the status keeps the cause."""

    cause: str
    is_failure: bool = False


@attrs.frozen
class QueueForStart:
    """Wait for a turn among the first starts."""


@attrs.frozen
class StartOutOfTurn:
    """Someone is waiting for it, so it need not wait for its turn."""


@attrs.frozen
class DropStandby:
    """It is as outdated as the worker."""


@attrs.frozen
class DelayStandby:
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
Report = ReportEnd | ReportReplacement | ReportDrain
Action = Change | Report
