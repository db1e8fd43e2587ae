"""A client's requests about its tasks, in the form of its era."""

from mcpsup.errors import CallFailed, ServerError
from mcpsup.protocol import capabilities, messages, revisions, tasks, translate
from mcpsup.protocol.codec import Json
from mcpsup.sidecar.client_task import ClientTask
from mcpsup.sidecar.failures import as_error
from mcpsup.sidecar.inbound_request import InboundRequest
from mcpsup.supervision.caller import Client
from mcpsup.text import quoted


async def serve(client: Client, inbound: InboundRequest) -> Json:
    method, params, store = inbound.request.method, inbound.request.params, inbound.view.tasks
    check_allowed(inbound)
    if method == "tasks/list":
        if params.get("cursor"):
            raise ServerError(messages.INVALID_PARAMS, "Invalid cursor: lists have one page")
        return {"tasks": [task.state(modern=False) for task in store.of(client)]}
    task = store.find(client, params.get("taskId"))
    if method == "tasks/result":
        return await _result(task, inbound)
    if method == "tasks/cancel":
        return await _cancel(task, modern=inbound.modern)
    if method == "tasks/update":
        task.questions.answer(params.get("inputResponses"))
        task.note_change()
        return {}
    await task.refresh()
    if not inbound.modern:
        return task.state(modern=False)
    store.note_fetch(task)
    return task.details()


def check_allowed(inbound: InboundRequest) -> None:
    if not inbound.view.offers_tasks(inbound.revision):
        method = quoted(inbound.request.method)
        raise ServerError(messages.METHOD_NOT_FOUND, f"Method not found: {method}")
    if inbound.modern and not capabilities.has_extension(inbound.capabilities, revisions.TASKS):
        raise tasks.missing_extension()


async def _cancel(task: ClientTask, *, modern: bool) -> Json:
    if modern:
        await task.cancel(is_binding=False)
        return {}
    if (status := task.state(modern=False)["status"]) not in tasks.FINAL:
        await task.cancel(is_binding=True)
        if (status := (state := task.state(modern=False))["status"]) == "cancelled":
            return state
    raise ServerError(messages.INVALID_PARAMS, f"the task has ended, as {quoted(status)}")


async def _result(task: ClientTask, inbound: InboundRequest) -> Json:
    task.result_streams.append(inbound.send)
    try:
        task.note_change()
        await task.refresh()
        await task.until(lambda: task.outcome is not None)
    finally:
        task.result_streams.remove(inbound.send)
    inbound.view.tasks.note_fetch(task)
    outcome = task.outcome
    assert outcome is not None
    if isinstance(outcome, CallFailed) and task.method == "tools/call":
        outcome = translate.failed_result(outcome)
    if isinstance(outcome, Exception):
        raise as_error(outcome)
    translate.fit_body(task.method, result := tasks.related(outcome, task.id), inbound.revision)
    return result
