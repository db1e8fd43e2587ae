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
    for size in (60, 60, 500):
        await kept.start(Instance(), "use", {"size": size}).done.wait()
    assert [len(kept.get(id).answer) for id in (running.id, 3, 4)] == [0, 60, 500]
    with pytest.raises(NotFound):
        kept.get(2)


async def test_a_call_that_is_cancelled_or_loses_its_instance_may_have_run(nursery):
    kept = jobs.Jobs(nursery)
    cancelled, lost = (kept.start(Instance(), "use", {"is_gone": one}) for one in (False, True))
    cancelled.scope.cancel()
    for job in (cancelled, lost):
        await job.done.wait()
        assert (await job.describe())["may_have_run"]
