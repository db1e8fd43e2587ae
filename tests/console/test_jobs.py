import pytest
import trio

from mcpsup import NotFound
from mcpsup.console import jobs
from mcpsup.control.client import Gone


class Instance:
    async def ask(self, command, on_item, size=0, is_gone=False):
        if is_gone:
            raise Gone("it ended before it was done")
        return {"answer": "x" * size} if size else await trio.sleep_forever()


async def test_old_answers_make_room_but_the_latest_and_running_jobs_stay(nursery, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_ANSWER_BYTES", 100)
    kept = jobs.Jobs(nursery)
    running = kept.start(Instance(), "use", {})
    ended = []
    for size in (60, 60, 500):
        ended.append(kept.start(Instance(), "use", {"size": size}))
        await ended[-1].done.wait()
    assert [len(kept.get(job.id).answer) for job in (running, *ended[1:])] == [0, 60, 500]
    with pytest.raises(NotFound):
        kept.get(ended[0].id)


async def test_a_call_that_is_cancelled_or_loses_its_instance_may_have_run(nursery):
    kept = jobs.Jobs(nursery)
    cancelled, lost = (kept.start(Instance(), "use", {"is_gone": one}) for one in (False, True))
    cancelled.scope.cancel()
    for job in (cancelled, lost):
        await job.done.wait()
        assert (await job.describe())["may_have_run"]


async def test_a_request_that_comes_twice_is_one_job(nursery):
    kept = jobs.Jobs(nursery)
    ids = [kept.start(Instance(), "use", {}, nonce).id for nonce in ("a", "a", "b", "", "")]
    assert ids[0] == ids[1] and len(set(ids)) == 4


async def test_a_job_of_an_earlier_console_is_not_taken_for_a_new_one(nursery):
    earlier = jobs.Jobs(nursery).start(Instance(), "use", {"size": 1})
    await earlier.done.wait()
    later = jobs.Jobs(nursery)
    later.start(Instance(), "use", {})
    with pytest.raises(NotFound):
        later.get(earlier.id)
