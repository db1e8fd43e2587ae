"""The rule `effects` for remote servers."""

import pytest

from mcpsup import load_config
from mcpsup.chaos.checker import check
from mcpsup.chaos.history import Fault
from mcpsup.chaos.plan import Plan
from mcpsup.chaos.run import perform
from mcpsup.transports.remote import statuses
from tests.support.remote import status


@pytest.mark.parametrize("trusts_503", [False, True])
async def test_a_write_that_is_sent_again_after_a_gateways_503_is_caught(
    remote, monkeypatch, trusts_503
):
    if trusts_503:
        monkeypatch.setattr(statuses, "proves_refusal", lambda status, headers: status == 503)
    remote.tools, remote.once["tools/call"] = remote.tools[1:], [status(503, retry_after="0")]
    plan = Plan(calls=[("a__write", {})], duration=0.2, script=[Fault(0.1, "a", "pollute")])
    history = await perform(load_config(remote.config()), plan, lambda *_: None)
    found = [one.message for one in check(history) if one.rule == "effects"]
    assert len(found) == trusts_503 and all(
        "a write that ended as ok, and ran 2" in one for one in found
    )
