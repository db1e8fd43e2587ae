"""What the client does with each server. A script is the same on every route.

`shows` is a text that the direct session must have in that step. It keeps a step from
passing because it fails in the same way on every route.
"""

import json

LISTS = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")
CHANGED = "notifications/tools/list_changed"


class Script:
    """The steps that scripts are made of."""

    def __init__(self, client, folder):
        self.client, self.folder = client, folder
        self.shows = {}
        self.is_legacy_only = not (client.is_modern or client.is_portable)

    def step(self, name, shows=""):
        self.shows[name] = shows
        return self.client.step(name)

    def request(self, name, shows, method, /, **params):
        with self.step(name, shows):
            self.client.request(method, **params)

    def call(self, tool, shows, /, *, step=None, **arguments):
        with self.step(step or f"call {tool}", shows):
            self.client.call(tool, **arguments)

    def read(self, uri, shows):
        self.request(f"read {uri}", shows, "resources/read", uri=uri)

    def prompt(self, prompt, shows, /, **arguments):
        name = self.client.prefix + prompt
        self.request(f"prompt {prompt}", shows, "prompts/get", name=name, arguments=arguments)

    def complete(self, prompt, shows, /, **argument):
        ref = {"type": "ref/prompt", "name": self.client.prefix + prompt}
        self.request("complete", shows, "completion/complete", ref=ref, argument=argument)

    def task(self, tool, shows, /, **arguments):
        with self.step(f"task {tool}", shows):
            if task := self.client.start_task(tool, **arguments):
                self.client.finish_task(task)

    def cancel_task(self, tool, /, **arguments):
        with self.step("cancel a task", '"cancelled"') as record:
            task = self.client.start_task(tool, **arguments)
            self.client.request("tasks/cancel", taskId=task)
            if self.client.is_modern:
                self.client.finish_task(task)
            else:
                self.client.request("tasks/get", taskId=task)
            record["notifications"].clear()  # they depend on how far the task had come
        self.request("unknown task", "-32602", "tasks/get", taskId="no-such-task")

    def await_root(self, tool):
        """Call `tool` until it shows the client's root. Of that, keep only the questions."""
        client = self.client
        for _ in client.polls(f"the client's root in the result of {tool}"):
            result = client.request("tools/call", name=client.prefix + tool, _meta={})
            client.forget_answers()
            if str(client.root) in json.dumps(result):
                return

    def greet(self):
        with self.step("handshake", "capabilities"):
            self.client.greet()

    def open(self, settle=None):
        """Get the lists. Before that, `settle` waits for what the server does unasked."""
        client = self.client
        if settle:
            with self.step("start"):
                settle()
        for method in LISTS:
            with self.step(method, "inputSchema" if method == "tools/list" else ""):
                client.list(method)
        if self.is_legacy_only:
            self.request("ping", "result", "ping")
            self.request("set the log level", "", "logging/setLevel", level="info")

    def close(self):
        with self.step("unknown notification"):
            self.client.notify("notifications/example/news", news="none")
        self.request("unknown method", "-32601", "example/unknown", question=1)
        self.call("no-such-tool", "no-such-tool", step="unknown tool")
        self.request("unknown resource", "error", "resources/read", uri="none://such")


def everything(script):
    client = script.client

    def settle():
        if client.is_modern:
            # It asks for the roots after 0.35 s, and a modern client can be asked only in a call.
            name, arguments = client.prefix + "trigger-long-running-operation", {"duration": 0.5}
            client.request("tools/call", name=name, arguments=arguments | {"steps": 1}, _meta={})
            script.await_root("get-roots-list")
        else:
            client.expect("notifications/message")  # it has asked for the roots, and got them

    script.open(settle)
    script.call("echo", "\\u2028", message='é \u2028 "😀"\n')
    script.call("get-sum", "isError", step="bad arguments", a="one")
    script.call("get-tiny-image", "image/png")
    script.call("get-annotated-message", "priority", messageType="error", includeImage=True)
    script.call("get-structured-content", "structuredContent", location="Chicago")
    script.call("get-resource-links", "resource_link", count=2)
    script.call("get-roots-list", "the root")
    script.call("trigger-long-running-operation", "progressToken", duration=0.2, steps=2)
    script.call("trigger-sampling-request", "a sample", prompt="Say something.")
    script.call("trigger-elicitation-request", "Ada")
    link = {"url": "https://example.com/", "elicitationId": "the-link"}
    script.call("trigger-url-elicitation", "accept", **link)
    script.prompt("args-prompt", "Oslo", city="Oslo")
    script.complete("completable-prompt", "Engineering", name="department", value="E")
    document = "demo://resource/static/document/features.md"
    script.read(document, "text/markdown")
    script.read("demo://resource/dynamic/text/1", "Resource 1")
    script.task("simulate-research-query", "python (snake)", topic="python", ambiguous=True)
    if script.is_legacy_only:
        script.request("list the tasks", "completed", "tasks/list")
        script.call("trigger-sampling-request-async", "COMPLETED", prompt="Say something.")
        with script.step("change the roots", "Roots updated"):
            client.notify("notifications/roots/list_changed")
            client.expect("notifications/message")
    script.cancel_task("simulate-research-query", topic="nothing")
    with script.step("subscribe"):
        if client.is_modern:
            client.listen(resourceSubscriptions=[document])
        else:
            client.request("resources/subscribe", uri=document)
    with script.step("update a resource", "resources/updated"):
        client.call("toggle-subscriber-updates")
        client.expect("notifications/resources/updated")
        client.call("toggle-subscriber-updates")
    script.close()


def memory(script):
    script.open()
    entity = {"name": "Ada", "entityType": "person", "observations": ["counts"]}
    script.call("create_entities", "Ada", entities=[entity])
    script.call("read_graph", "counts")
    missing = [{"entityName": "Nobody", "contents": []}]
    script.call("add_observations", "isError", observations=missing)
    script.close()


def filesystem(script):
    file = str(script.folder / "root" / "new.txt")

    script.open(lambda: script.await_root("list_allowed_directories"))
    script.call("list_allowed_directories", "/root")
    script.call("write_file", "Successfully", path=file, content="written")
    script.call("read_text_file", "written", path=file)
    outside = str(script.folder / "note.txt")
    script.call("read_text_file", "denied", step="read outside the root", path=outside)
    script.close()


def time(script):
    script.open()
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    script.call("convert_time", "+9.0h", time="12:00", **zones)
    script.call("get_current_time", "Nowhere", timezone="Nowhere")
    script.close()


def git(script):
    script.open()
    repository = str(script.folder / "root")
    script.call("git_status", "note.txt", repo_path=repository)
    script.call("git_add", "staged", repo_path=repository, files=["note.txt"])
    script.call("git_diff_staged", "+a note", repo_path=repository)
    script.call("git_show", "nothing", repo_path=repository, revision="nothing")
    script.close()


def apps(script):
    script.open()
    script.call("get-time", "structuredContent")
    script.read("ui://get-time/mcp-app.html", "profile=mcp-app")
    _call_as_a_page(script, "get-time", "structuredContent")
    script.close()


def sdk(script):
    _framework(script, count="2")
    script.complete("welcome", "Ada", name="name", value="A")
    script.request("extension method", "Hello, Ada", "greetings/greet", name="Ada")
    script.call("unlisted", "found", step="unlisted tool")
    script.read("ui://sdk/page.html", "a page")
    _call_as_a_page(script, "refresh", "refreshed")
    _grow(script)
    script.close()


def fastmcp(script):
    is_modern = script.client.is_modern
    _framework(script, count="1" if is_modern else "2")
    if is_modern:
        script.task("double", '"completed"', number=21)
        script.task("interview", "interviewed Ada")
        script.cancel_task("endless")
    else:
        script.call("double", "42", number=21)
        _grow(script)  # FastMCP tells only a legacy client
    script.close()


def _framework(script, count):
    """The tools that both of our servers have."""
    client = script.client
    script.open()
    script.call("whoami", "differential")
    script.call("elicit", "rror" if client.is_modern else "Ada")
    script.call("ask", "Ada, a sample, the root")
    script.call("report", "notifications/message")
    script.call("count", '"result": 1')
    script.call("count", f'"result": {count}', step="call count again")
    script.call("fail", "on purpose")
    with script.step("cancel a call", '"cancelled"'):
        id = client.send("tools/call", name=client.prefix + "hang")
        client.expect("notifications/progress")
        client.cancel(id)
        client.call("await_cancellation")
    script.read("notes://first", "the first note")
    script.read("notes://by-name/Ada", "a note on Ada")
    script.prompt("welcome", "Welcome Ada", name="Ada")


def _grow(script):
    client = script.client
    if client.is_modern:
        with script.step("listen", "acknowledged"):
            client.listen(toolsListChanged=True)
    with script.step("add a tool", CHANGED):
        client.call("grow")
        client.expect(CHANGED)
    with script.step("tools/list again", "grown"):
        client.list("tools/list")
    script.call("grown", "new")


def _call_as_a_page(script, tool, shows):
    """A page knows its tools by their own names only."""
    script.request("call from a page", shows, "tools/call", name=tool, arguments={})
