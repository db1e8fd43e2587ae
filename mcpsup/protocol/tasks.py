"""The two forms of a task: that of 2025-11-25, and the modern era's extension."""

from typing import Final

from mcpsup.errors import ServerError
from mcpsup.protocol.codec import Json, as_number, as_object, open_members
from mcpsup.protocol.revisions import MISSING_CAPABILITY, TASKS

SINCE: Final = "2025-11-25"
RELATED: Final = "io.modelcontextprotocol/related-task"  # in `_meta`, in the legacy form
FINAL: Final = ("completed", "failed", "cancelled")

_MODERN_NAMES: Final = {"ttl": "ttlMs", "pollInterval": "pollIntervalMs"}
_LEGACY_NAMES: Final = {modern: legacy for legacy, modern in _MODERN_NAMES.items()}
_READ: Final = ("taskId", "status", "statusMessage", "createdAt", "lastUpdatedAt")
_MAX_INTEGER: Final = 2**53 - 1
_NOT_STATE: Final = ("resultType", "result", "error", "inputRequests", "requestState", "_meta")


def created(result: Json, *, was_asked_for: bool) -> tuple[Json, Json] | None:
    """If a result announces a task: the task, and the result's other members."""
    if open_members(result, ("resultType",)).get("resultType") == "task":
        return result, {"_meta": as_object(result["_meta"])} if "_meta" in result else {}
    if was_asked_for and "taskId" in (task := as_object(result.get("task"))):
        return task, {key: value for key, value in result.items() if key != "task"}
    return None


def state_of(task: Json) -> Json:
    """A task's own fields under their legacy names, without its outcome and its questions."""
    fields = open_members(task, _READ).items()
    return {_LEGACY_NAMES.get(key, key): value for key, value in fields if key not in _NOT_STATE}


def mend(state: Json, created_at: str) -> Json:
    """With each field that a client's schema requires, and none of the wrong type."""
    mended = {key: one for key, one in state.items() if key not in _READ or isinstance(one, str)}
    for name in _MODERN_NAMES:
        if (number := as_number(mended.get(name))) is None:
            mended.pop(name, None)
        elif not isinstance(number, int):
            mended[name] = round(max(0, min(number, _MAX_INTEGER)))
    mended.setdefault("lastUpdatedAt", mended.setdefault("createdAt", created_at))
    mended.setdefault("ttl", None)
    return mended


def fit(state: Json, *, modern: bool) -> Json:
    return {_MODERN_NAMES.get(key, key): value for key, value in state.items()} if modern else state


def seconds(state: Json, field: str) -> float | None:
    milliseconds = as_number(state.get(field))
    return None if milliseconds is None else max(0, min(milliseconds, 10**12)) / 1000


def related_id(params: Json) -> object:
    return as_object(as_object(params.get("_meta")).get(RELATED)).get("taskId")


def related(value: Json, task_id: str | None) -> Json:
    """A copy of some parameters or a result that belongs to this task, or to none."""
    meta = {key: one for key, one in as_object(value.get("_meta")).items() if key != RELATED}
    meta |= {RELATED: {"taskId": task_id}} if task_id else {}
    rest = {key: one for key, one in value.items() if key != "_meta"}
    return rest | {"_meta": meta} if meta else rest


def missing_extension() -> ServerError:
    data: Json = {"requiredCapabilities": {"extensions": {TASKS: {}}}}
    return ServerError(MISSING_CAPABILITY, f"this needs the extension {TASKS}", data)


def is_missing_extension(error: ServerError) -> bool:
    required = as_object(as_object(error.data).get("requiredCapabilities"))
    return error.code == MISSING_CAPABILITY and TASKS in as_object(required.get("extensions"))
