"""What to do when a server has ended: a pure function of its config, its history and the time."""

import math
from typing import Final

from msgspec import Struct

from mcpsup.config.model import RestartConfig
from mcpsup.observe.states import State

# A server that stays ready this long was not in a crash loop, so its backoff starts afresh.
STEADY: Final = 10
JITTER: Final = 0.2


class History(Struct, frozen=True):
    recent: tuple[float, ...] = ()  # when it was restarted
    streak: int = 0  # restarts since it last ran steadily
    failed_starts: int = 0  # in a row


class Decision(Struct, frozen=True):
    state: State
    delay: float  # until the next start; infinite if there is none
    history: History = History()


def decide(
    config: RestartConfig,
    history: History,
    *,
    now: float,
    uptime: float | None,
    clean: bool,
    chance: float,
) -> Decision:
    """`uptime` is None if it never became ready. `clean` means that it exited with status 0."""
    if clean and uptime is not None and config.policy != "always":
        return Decision(State.STOPPED, math.inf)
    if config.policy == "never":
        return Decision(State.FAILED, math.inf)

    recent = tuple(time for time in history.recent if now - time < config.window)
    # Starts that fail slowly never fill the window, so those are counted however long they take.
    failed_starts = history.failed_starts + 1 if uptime is None else 0
    if len(recent) >= config.max_restarts or failed_starts > config.max_restarts:
        return Decision(State.FAILED, config.cooldown)

    streak = 0 if (uptime or 0) >= min(STEADY, config.window) else history.streak
    delay = config.backoff * 2 ** min(streak - 1, 60) * (1 + JITTER * chance) if streak else 0
    return Decision(
        State.RESTARTING,
        min(delay, config.max_backoff),
        History((*recent, now), streak + 1, failed_starts),
    )
