"""The checker must notice each of these under the rule `keys`."""

import pytest

from mcpsup.chaos.checker import check
from mcpsup.errors import CallFailed
from mcpsup.routing.idempotency import outcomes
from mcpsup.routing.idempotency.running_call import RunningCall
from mcpsup.routing.idempotency.store import KeyStore
from tests.simulation.world import simulate


def free_the_key_of_a_call_that_was_cut_off(real, outcome):
    return isinstance(outcome, CallFailed) or real(outcome)


def forget_a_call_whose_caller_gave_up(real, self, caller, reason):
    self.attempts = 0
    real(self, caller, reason)


def lose_a_stored_result(real, self, record):
    record.packed = None
    return real(self, record)


@pytest.mark.parametrize(
    ("owner", "name", "bug", "symptom"),
    [
        (outcomes, "did_not_run", free_the_key_of_a_call_that_was_cut_off, "ran 2 times"),
        (RunningCall, "_on_leaving", forget_a_call_whose_caller_gave_up, "ran 2 times"),
        (KeyStore, "outcome_of", lose_a_stored_result, "for another"),
    ],
    ids=["cut_off", "gave_up", "lost_result"],
)
def test_a_planted_bug_is_caught(owner, name, bug, symptom, monkeypatch):
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: bug(real, *arguments))
    found = (one for seed in range(100) for one in check(simulate(seed)))
    assert any(one.rule == "keys" and symptom in one.message for one in found)
