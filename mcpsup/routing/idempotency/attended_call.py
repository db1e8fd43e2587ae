"""A keyed call that ends with its last caller, as an agent framework expects of any call."""

from mcpsup.routing.idempotency.running_call import RunningCall, _Caller
from mcpsup.supervision import call_failures


class AttendedCall(RunningCall):
    """A timeout or a cancellation stops it at the server. A repeat hears that it may have run."""

    def report_overdue(self) -> bool:
        return False

    def _on_leaving(self, caller: _Caller, reason: str) -> None:
        super()._on_leaving(caller, reason)
        if not self.is_done and not self._callers:
            on_cancel = self._on_cancel
            self.set(call_failures.cut_off(self._config.name, reason))
            if on_cancel is not None:
                on_cancel(reason)
