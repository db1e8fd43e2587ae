"""A token bucket, for output that a noisy party must not be able to flood."""

import attrs


@attrs.define
class TokenBucket:
    """Lets `burst` things through at once, then `rate` a second."""

    burst: float
    rate: float
    _spent: float = attrs.field(default=0, init=False)
    _updated: float = attrs.field(default=0, init=False)

    def take(self, now: float) -> bool:
        self._spent = max(0, self._spent - max(0, now - self._updated) * self.rate)
        self._updated = now
        if self._spent + 1 > self.burst:
            return False
        self._spent += 1
        return True
