"""What to do when a server has ended: a pure function of its config, its history and the time."""

import math
from typing import Final

import attrs

from mcpsup.config.model import RestartConfig
from mcpsup.supervision.lifecycle import State

# A server that stays ready this long was not in a crash loop, so its backoff starts afresh.
STEADY: Final = 10
JITTER: Final = 0.2


@attrs.frozen
class History:
    recent: tuple[float, ...] = ()  # when it was restarted
    streak: int = 0  # restarts since it last ran steadily


@attrs.frozen
class Decision:
    state: State
    delay: float  # until the next start; infinite if there is none
    history: History = History()


def decide(
    config: RestartConfig,
    history: History,
    *,
    now: float,
    uptime: float,
    clean: bool,
    chance: float,
) -> Decision:
    """`clean` means that it was ready and exited with status 0. `chance` is in [0, 1)."""
    if clean and config.policy != "always":
        return Decision(State.STOPPED, math.inf)
    if config.policy == "never":
        return Decision(State.FAILED, math.inf)

    recent = tuple(time for time in history.recent if now - time < config.window)
    if len(recent) >= config.max_restarts:
        return Decision(State.FAILED, config.cooldown)

    streak = 0 if uptime >= min(STEADY, config.window) else history.streak
    delay = config.backoff * 2 ** min(streak - 1, 60) * (1 + JITTER * chance) if streak else 0
    return Decision(
        State.RESTARTING, min(delay, config.max_backoff), History((*recent, now), streak + 1)
    )
