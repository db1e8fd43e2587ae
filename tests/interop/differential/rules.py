"""Every difference that is allowed between a direct session and one through mcpsup.

A rule is a function that edits the two transcripts until that difference is gone, and its
docstring is the reason. Where it can, it edits only `direct`, into what mcpsup must send, so that
what it allows is still checked. docs/differences.md has one row for each rule.
"""

import json
import re

from mcpsup.version import __version__
from tests.interop.differential.client import LEGACY, MODERN, STEP, M
from tests.interop.differential.compare import describe

RULES = {}
OWN_IDENTITY = {"name": "mcpsup", "version": __version__}
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
TIME = r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)|\d+:\d\d:\d\d\W+(u202f)?[AP]M"


class Pair:
    """Copies of the transcripts of a direct session and of one through mcpsup."""

    def __init__(self, direct, through):
        self.server, self.route = through.server, through.route
        self.is_modern = through.revision == MODERN
        self.is_across_eras = direct.revision != through.revision
        self.folders = direct.folder, through.folder
        self.both = json.loads(json.dumps([direct.transcript, through.transcript]))
        self.direct, self.through = self.both

    def records(self):
        return [record for transcript in self.both for record in transcript.values()]

    def results(self, step):
        return [transcript.get(step, {}).get("result", {}) for transcript in self.both]


def differences(direct, through):
    """What differs between two sessions although no rule allows it, in words."""
    pair = Pair(direct, through)
    for edit, applies in RULES.values():
        if applies(pair):
            edit(pair)
    return describe(pair.direct, pair.through, through.route)


def rule(name, applies=lambda pair: True):
    return lambda edit: RULES.setdefault(name, (edit, applies))


def under_serve(pair):
    return pair.route == "serve"


@rule("Times")
def _(pair):
    """Two runs differ in their clock and their folder, with or without mcpsup."""
    for transcript, folder in zip(pair.both, pair.folders, strict=True):
        _substitute(transcript, re.escape(str(folder)), "/folder")
        _substitute(transcript, TIME, "a time")


@rule("Opaque ids")
def _(pair):
    """An id means nothing but to its issuer, and mcpsup issues its own so that none collide."""
    for transcript in pair.both:
        tasks = [one["taskId"] for one in _objects(transcript) if "createdAt" in one]
        for number, task in enumerate(dict.fromkeys(tasks)):
            _substitute(transcript, re.escape(json.dumps(task)[1:-1]), f"task {number}")
        for one in _objects(transcript):
            if "requestState" in one:
                one["requestState"] = "a state"
            if "taskId" in one and "inputResponses" in one:  # FastMCP's keys are random
                one["inputResponses"] = list(one["inputResponses"].values())
    for record in pair.records():
        for message in record["received"]:
            # Progress keeps a call alive, so mcpsup asks for it even if the client does not.
            message["params"].get("_meta", {}).pop("progressToken", None)


@rule("Catalog")
def _(pair):
    """mcpsup answers lists from its catalog, in one page, so that they outlast a restart."""
    for record in pair.records():
        _drop(record["received"], *LISTS)
    for step, record in pair.direct.items():
        if not (key := LISTS.get(step.split()[0])):
            continue
        for page in reversed(record["earlier"]):
            record["result"][key][:0] = page["result"][key]
        record["earlier"] = []
        if _code(record) == -32601 and pair.results(step)[1].get(key) == []:
            _accept(pair, step)


@rule("Session")
def _(pair):
    """mcpsup keeps the session, and sets up each new process with requests of its own."""
    own = ("server/discover", "ping", "logging/setLevel", "resources/subscribe")
    for record in pair.records():
        _drop(record["received"], *own, "subscriptions/listen", "notifications/roots/list_changed")
        for message in record["received"]:
            if message["method"] == "initialize":
                message["params"].pop("_meta", None)
        for question in record["questions"]:
            _prune(question, "params")
    for transcript, result in zip(pair.both, pair.results("handshake"), strict=True):
        if MODERN in result.get("supportedVersions", ()):
            result["supportedVersions"] = [MODERN]
            if not pair.is_across_eras:  # a probe, which the server has refused
                _drop(transcript["handshake"]["received"], "initialize")
    _accept_log_level(pair)


def _accept_log_level(pair):
    step = "set the log level"
    if _code(pair.direct.get(step, {})) == -32601 and "result" in pair.through[step]:
        _accept(pair, step)
        for record in pair.direct.values():  # mcpsup applies the level that the server refused
            logs = record["notifications"]
            logs[:] = [one for one in logs if one.get("params", {}).get("level") != "debug"]


@rule("Tasks")
def _(pair):
    """mcpsup keeps each task, so that it can fail one that a crash has lost, and polls for it."""
    for record in pair.records():
        _drop(record["received"], "tasks/result", "tasks/list")
        for message in record["received"]:
            if message["method"].startswith("tasks/"):
                for key in (STEP, M + "logLevel"):
                    message["params"].get("_meta", {}).pop(key, None)
                message["params"]["taskId"] = "the server's id"
                _prune(message["params"], "_meta")
    for one in _objects(pair.both):
        if "taskId" in one or "tasks" in one:
            _prune(one, "_meta")


@rule("List changes")
def _(pair):
    """A restart can change any list. mcpsup says so once it has the new list."""
    offers = pair.results("handshake")[0]["capabilities"]
    for kind in {"tools", "prompts", "resources"}.intersection(offers):
        offers[kind]["listChanged"] = True
    if pair.is_modern:  # a legacy client declares it already
        for one in _objects(pair.through):
            for key in ("capabilities", M + "clientCapabilities"):
                one.get(key, {}).get("roots", {}).pop("listChanged", None)
    for transcript in pair.both:
        for step, record in transcript.items():
            if step != "add a tool":
                changes = (f"notifications/{key}/list_changed" for key in LISTS.values())
                _drop(record["notifications"], *changes)


@rule("Unknown names")
def _(pair):
    """mcpsup may itself refuse what the server does not have, in its own words."""
    for step in ("unknown tool", "unknown resource", "unknown task"):
        if step in pair.direct and _code(pair.through[step]) in (-32602, -32002):
            assert _code(pair.direct[step]) or pair.direct[step]["result"]["isError"]
            _accept(pair, step)


@rule("Prefix", under_serve)
def _(pair):
    """Two servers may use one name, so tools, prompts and unnamed loggers get their server's."""
    for step, record in pair.direct.items():
        if step.split()[0] in ("tools/list", "prompts/list"):
            for item in record.get("result", {}).get(LISTS[step.split()[0]], ()):
                item["name"] = f"{pair.server}__{item['name']}"
        for message in record["notifications"]:
            if message["method"] == "notifications/message":
                message["params"].setdefault("logger", pair.server)


@rule("Pages", under_serve)
def _(pair):
    """A page calls its server's tools by their own names, so those are listed too, for pages."""
    for step in ("tools/list", "tools/list again"):
        tools = pair.results(step)[0].get("tools", [])
        if not any("ui" in tool.get("_meta", ()) for tool in tools):
            continue
        for tool in json.loads(json.dumps(tools)):
            tool["name"] = tool["name"].removeprefix(f"{pair.server}__")
            tool.setdefault("_meta", {}).pop("ui/resourceUri", None)
            tool["_meta"]["ui"] = {"visibility": ["app"]}
            tools.append(tool)


@rule("Identity", under_serve)
def _(pair):
    """mcpsup stands for many servers, and for those that a reload may add."""
    for one in _objects(pair.direct):
        for key in {"serverInfo", M + "serverInfo"}.intersection(one):
            one[key] = dict(OWN_IDENTITY)
    direct, _ = pair.results("handshake")
    if text := direct.get("instructions"):
        direct["instructions"] = f'<server name="{pair.server}">\n{text.strip()}\n</server>'
    offers = direct["capabilities"]
    for kind in ("tools", "prompts", "resources"):
        offers.setdefault(kind, {"listChanged": True})
    offers["resources"]["subscribe"] = True
    offers.update({"logging": {}, "completions": {}})
    offers.setdefault("extensions", {})[M + "ui"] = {}
    if pair.is_modern:
        offers["extensions"][M + "tasks"] = {}
    else:
        offers["tasks"] = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
        offers["extensions"].pop(M + "tasks", None)  # FastMCP offers it, but not to this era


@rule("Unknown methods", under_serve)
def _(pair):
    """Nothing says which server these are for, so `serve` neither offers nor passes them."""
    refusals = {"unknown method": -32601, "extension method": -32601, "unlisted tool": -32602}
    for step, code in refusals.items():
        if step in pair.direct and _code(pair.through[step]) == code:
            _accept(pair, step)
    pair.direct["unknown notification"]["received"] = []
    for result in pair.results("handshake"):
        offers = result.get("capabilities", {})
        offers.get("extensions", {}).pop("example.com/greetings", None)
        _prune(offers, "extensions", "experimental")


@rule("Eras", lambda pair: pair.is_across_eras)
def _(pair):
    """A modern client of a legacy server gets the same content in the modern era's forms."""
    _compare_handshakes_across_eras(pair)
    for record in pair.records():
        _keep_outcome(record)
    for one in _objects(pair.both):
        for key in ("serverInfo", "related-task", "subscriptionId"):
            one.get("_meta", {}).pop(M + key, None)
        _prune(one, "_meta")
        if one.get("method") == "tools/call" and "task" in one["params"]:
            one["params"]["task"] = {}
    for result in pair.results("tools/list"):
        for tool in result.get("tools", ()):
            tool.pop("execution", None)
    if acknowledged := pair.through.get("subscribe"):
        assert pair.direct["subscribe"].pop("result") == {}
        pair.direct["subscribe"]["notifications"] = acknowledged["notifications"][-1:]


def _compare_handshakes_across_eras(pair):
    """Outside of a call, a modern client can be neither asked nor sent a log."""
    for transcript in pair.both:
        transcript.get("start", {}).update(questions=[], notifications=[])
    direct, through = pair.results("handshake")
    assert direct.pop("protocolVersion") == LEGACY
    direct["supportedVersions"] = [MODERN]
    through["serverInfo"] = through.get("_meta", {}).get(M + "serverInfo")
    if direct["capabilities"].pop("tasks", None):
        direct["capabilities"].setdefault("extensions", {})[M + "tasks"] = {}
    for message in pair.through["handshake"]["received"]:
        message["params"]["capabilities"].get("extensions", {}).pop(M + "tasks", None)


def _keep_outcome(record):
    """Leave the questions and the outcome of a step, without the rounds that carried them."""
    record["earlier"] = []
    _drop(record["notifications"], "notifications/tasks/status")
    for question in record["questions"]:
        question.get("params", {}).pop("elicitationId", None)
    state = record.get("result", {})
    if "taskId" in state:
        record["result"] = state.get("result", {"status": state["status"]})
    for key in ("resultType", "ttlMs", "cacheScope"):
        record.get("result", {}).pop(key, None)


def _accept(pair, step):
    """Take mcpsup's own answer for this step, and that the server was not asked."""
    for key in ("result", "error", "received"):
        pair.direct[step].pop(key, None)
        if key in pair.through[step]:
            pair.direct[step][key] = json.loads(json.dumps(pair.through[step][key]))


def _code(record):
    return record.get("error", {}).get("code")


def _drop(messages, *methods):
    messages[:] = [message for message in messages if message["method"] not in methods]


def _prune(parent, *keys):
    for key in keys:
        if parent.get(key) == {}:
            del parent[key]


def _objects(value):
    """Each JSON object within `value`, outermost first."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _objects(item)


def _substitute(transcript, pattern, replacement):
    transcript.update(json.loads(re.sub(pattern, replacement, json.dumps(transcript))))
