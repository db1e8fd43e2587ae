"""The fixture server's tools, prompts and resources. Their names are the suite's."""

import json
import re
import time

from fixture_tasks import Refusal

IMAGE = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": "UklGRiQAAABXQVZF"}
ROOTS = {"method": "roots/list", "params": {}}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Some text."},
    "test://static-binary": {"mimeType": "image/png", "blob": IMAGE["data"]},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Watched."},
}


def text(value):
    return {"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}


def embedded(uri):
    return {
        "type": "resource",
        "resource": {"uri": uri, "mimeType": "text/plain", "text": "Inside."},
    }


def form(message="Please say.", **fields):
    schema = {"type": "object", "properties": fields}
    return {
        "method": "elicitation/create",
        "params": {"message": message, "requestedSchema": schema},
    }


def sample(prompt):
    params = {"messages": [{"role": "user", "content": text(prompt)}], "maxTokens": 100}
    return {"method": "sampling/createMessage", "params": params}


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


WORD = {"type": "string"}
OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}
NAME = form(name=WORD)
DEFAULTS = form(
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
ENUMS = form(
    untitledSingle=OPTIONS,
    titledSingle={"type": "string", "oneOf": titled("value1", "value2")},
    legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
    untitledMulti={"type": "array", "items": OPTIONS},
    titledMulti={"type": "array", "items": {"anyOf": titled("value1", "value2")}},
)


def asks(**questions):
    return lambda context: [text(context.ask(**questions))]


def requests(question, context):
    """Like a tool written before the modern era, this works only on a legacy connection."""
    return [text(context.request(question))]


def in_steps(report, *steps):
    for step in steps:
        report(step)
        time.sleep(0.05)
    return [text("Done.")]


def answers_late(context):
    """A stdio server has no stream to close. mcpsup opens one only for a slow call."""
    context.wait(1)
    return [text("Done.")]


def needs_sampling(context):
    if "sampling" not in context.capabilities:
        raise Refusal(-32021, "this needs sampling", {"requiredCapabilities": {"sampling": {}}})
    return [text("Allowed.")]


def asks_what_it_may(context):
    possible = {"elicitation": NAME, "sampling": sample("Hello?"), "roots": ROOTS}
    return [text(context.ask(**{k: v for k, v in possible.items() if k in context.capabilities}))]


def checks_state(context):
    context.ask(confirm=form(ok={"type": "boolean"}))
    return [text("state-ok" if context.state else "no state")]


def grows(what, table):
    def tool(context):
        table[f"added_{len(table)}"] = lambda context: [text("New.")]
        context.announce(what)
        return [text("Changed.")]

    return tool


PROMPTS = {
    "test_simple_prompt": lambda context: [text("A simple prompt.")],
    "test_prompt_with_arguments": lambda context: [text(context.arguments)],
    "test_prompt_with_embedded_resource": lambda c: [
        embedded(c.arguments["resourceUri"]),
        text("?"),
    ],
    "test_prompt_with_image": lambda context: [IMAGE, text("What is this?")],
    "test_input_required_result_prompt": asks(user_context=form(context=WORD)),
}
TOOLS = {
    "test_simple_text": lambda context: [text("A simple answer.")],
    "test_image_content": lambda context: [IMAGE],
    "test_audio_content": lambda context: [AUDIO],
    "test_embedded_resource": lambda context: [embedded("test://embedded-resource")],
    "test_multiple_content_types": lambda context: [
        text("Three:"),
        IMAGE,
        embedded("test://mixed"),
    ],
    "test_error_handling": lambda context: [text("This always fails.")],
    "test_tool_with_logging": lambda context: in_steps(context.log, "Started", "Working", "Done"),
    "test_logging_tool": lambda context: in_steps(context.log, "Working"),
    "test_reconnection": answers_late,
    "test_tool_with_progress": lambda context: in_steps(context.progress, 0, 50, 100),
    "test_sampling": lambda c: requests(sample(c.arguments["prompt"]), c),
    "test_elicitation": lambda c: requests(
        form(c.arguments["message"], username=WORD, email=WORD), c
    ),
    "test_elicitation_sep1034_defaults": lambda context: requests(DEFAULTS, context),
    "test_elicitation_sep1330_enums": lambda context: requests(ENUMS, context),
    "test_missing_capability": needs_sampling,
    "test_streaming_elicitation": asks(user_name=NAME),
    "test_trigger_prompt_change": grows("prompts", PROMPTS),
    "test_input_required_result_elicitation": asks(user_name=NAME),
    "test_input_required_result_sampling": asks(capital_question=sample("The capital of France?")),
    "test_input_required_result_list_roots": asks(client_roots=ROOTS),
    "test_input_required_result_request_state": checks_state,
    "test_input_required_result_tampered_state": checks_state,
    "test_input_required_result_multiple_inputs": asks(
        user_name=NAME, greeting=sample("Greet me."), client_roots=ROOTS
    ),
    "test_input_required_result_multi_round": lambda c: [
        text(c.ask(step1=NAME) + c.ask(step2=form(color=WORD)))
    ],
    "test_input_required_result_capabilities": asks_what_it_may,
    "greet": lambda context: [text(f"Hello, {context.arguments['name']}!")],
}
TOOLS["test_trigger_tool_change"] = grows("tools", TOOLS)


def slow_compute(context):
    def work(task):
        task.wait(context.arguments.get("seconds", 0))
        return {"content": [text(f"Computed {context.arguments.get('label')}.")]}

    return context.start_task(work, required=False)


def failing_job(context):
    def work(task):
        task.wait(1)
        return {"content": [text("The job failed.")], "isError": True}

    return context.start_task(work, required=True)


def protocol_error_job(context):
    def work(task):
        raise Refusal(-32603, "the job broke")

    return context.start_task(work, required=False)


def asks_in_task(**questions):
    def work(task):
        return {"content": [text(task.ask(**questions))]}

    return lambda context: context.start_task(work, required=False)


def asks_before_task(context):
    answers = context.ask(user_name=NAME)
    return context.start_task(lambda task: {"content": [text(answers)]}, required=True)


# These give a whole result, which may be a task.
TASK_TOOLS = {
    "slow_compute": slow_compute,
    "failing_job": failing_job,
    "protocol_error_job": protocol_error_job,
    "confirm_delete": asks_in_task(confirm=form("Delete it?", confirm={"type": "boolean"})),
    "multi_input": asks_in_task(name=NAME, confirm=form(confirm={"type": "boolean"})),
    "test_tool_with_task": asks_before_task,
}


def call(name, context):
    if name in TASK_TOOLS:
        return TASK_TOOLS[name](context)
    if name not in TOOLS:
        raise Refusal(-32602, f"Unknown tool: {name}")
    return {"content": TOOLS[name](context), "isError": name == "test_error_handling"}


def read(uri):
    if found := re.fullmatch(r"test://template/([^/]+)/data", uri):
        return {"mimeType": "application/json", "text": json.dumps({"id": found[1]})}
    if uri not in RESOURCES:
        raise Refusal(-32602, "Resource not found", {"uri": uri})
    return RESOURCES[uri]


def result_of(method, params, context):
    def listed(names, **more):
        return [{"name": name, "description": f"The fixture's {name}.", **more} for name in names]

    match method:
        case "tools/list":
            return {"tools": listed(TOOLS | TASK_TOOLS, inputSchema={"type": "object"})}
        case "tools/call":
            return call(params["name"], context)
        case "prompts/list":
            return {"prompts": listed(PROMPTS)}
        case "prompts/get":
            blocks = PROMPTS[params["name"]](context)
            return {"messages": [{"role": "user", "content": block} for block in blocks]}
        case "resources/list":
            return {"resources": [{"uri": one["name"], **one} for one in listed(RESOURCES)]}
        case "resources/templates/list":
            return {"resourceTemplates": listed(["data"], uriTemplate="test://template/{id}/data")}
        case "resources/read":
            return {"contents": [{"uri": params["uri"], **read(params["uri"])}]}
        case "completion/complete":
            return {"completion": {"values": ["paris", "park"], "hasMore": False}}
    raise Refusal(-32601, "Method not found")
