"""The headers that mirror a modern request's body."""

import pytest

from mcpsup.protocol import codec, headers, messages


def params_of(**params):
    return messages.parse(codec.encode({"id": 1, "method": "m", "params": params})).params


@pytest.mark.parametrize(
    ("arguments", "header", "is_right"),
    [
        ({}, None, True),
        ({"a": {"b": None}}, None, True),
        ({"a": {"b": ""}}, "", True),
        ({"a": {"b": 10}}, "10.0", True),
        ({}, "us", False),
        ({}, "", False),
        (None, "us", False),
        ({"a": "us"}, "us", False),
        ({"a": {"b": None}}, "null", False),
        ({"a": {"b": ["us"]}}, "us", False),
        ({"a": {"b": "us"}}, None, False),
        ({"a": {"b": 10}}, "1_0", False),
        ({"a": {"b": 10}}, "1e" + "9" * 30, False),
        ({"a": {"b": True}}, "1", False),
        ({"a": {"b": 2**53}}, str(2**53 + 1), False),
    ],
)
def test_a_marked_header_says_exactly_what_its_argument_does(arguments, header, is_right):
    values = headers.expected(
        "tools/call", params_of(name="t", arguments=arguments), {"h": ("a", "b")}
    )
    sent = {"mcp-method": "tools/call", "mcp-name": "t"} | ({} if header is None else {"h": header})
    assert headers.mismatch(values, sent) == (None if is_right else "h")


@pytest.mark.parametrize("method", ["tools/call", "prompts/get", "resources/read", "tasks/get"])
def test_a_name_that_the_body_lacks_is_a_mismatch(method):
    sent = {"mcp-method": method, "mcp-name": "x"}
    assert headers.mismatch(headers.expected(method, {}, {}), sent) == "mcp-name"


@pytest.mark.parametrize("method", ["tasks/get", "tasks/update", "tasks/cancel"])
def test_a_task_is_named_in_a_header(method):
    mirrored = headers.mirrored(method, params_of(taskId="t1"), {})
    assert mirrored == {"mcp-method": method, "mcp-name": "t1"}
