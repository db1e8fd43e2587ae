"""A number keeps its value on its way through, also where a float cannot hold it."""

import json
import subprocess
import sys

import pytest

from mcpsup import State, open_supervisor
from mcpsup.protocol import codec
from tests.support.processes import MCPSUP

NUMBERS = ["1e400", "-1e-400", "0.123456789012345678901234567890", "1e" + "9" * 30, "9" * 30]
# Its result is the request, as it came.
MIRROR = """
import json, sys
about = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        result = json.dumps({**about, "tools": [{"name": "mirror"}]})
        if request["method"] == "tools/call":
            result = '{"content": [], "structuredContent": {"got": %s, "own": %s}}'
            result %= line.strip(), sys.argv[1]
        print('{"id": %d, "result": %s}' % (request["id"], result), flush=True)
"""


def config(number):
    entry = {"command": sys.executable, "args": ["-c", MIRROR, number], "protocol": "legacy"}
    return {"mcpServers": {"a": entry}}


@pytest.mark.parametrize("number", NUMBERS)
def test_the_digits_are_written_as_they_were_read(number):
    data = b'{"padding":"%b","n":[%b,0.5]}' % (b"x" * 1000, number.encode())
    assert codec.encode(codec.decode(data)) == data


def test_they_cross_the_sidecar_both_ways(bench):
    lines = [
        '{"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}}',
        '{"id": 2, "method": "tools/call", '
        '"params": {"name": "a__mirror", "arguments": {"n": 1e400}}}',
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    sidecar = bench.spawn([*MCPSUP, "serve", "-c", bench.write(config(NUMBERS[2]))], **pipes)
    for line in lines:
        print(line, file=sidecar.stdin, flush=True)
        answer = json.loads(sidecar.stdout.readline(), parse_float=str)
    content = answer["result"]["structuredContent"]
    assert (content["got"]["params"]["arguments"]["n"], content["own"]) == ("1e400", NUMBERS[2])


def test_looking_for_such_numbers_goes_only_through_lists_and_dicts():
    value = {"state": State.READY, "n": codec.decode(b"[1e400]")}
    assert codec.with_plain_floats(value) == {"state": "ready", "n": [None]}
    assert codec.with_plain_floats(plain := {"state": State.READY}) is plain


async def test_a_host_of_the_library_gets_plain_floats():
    async with open_supervisor(config(NUMBERS[2])) as sup:
        own = (await sup.call_tool("a__mirror")).raw["structuredContent"]["own"]
    assert type(own) is float and own == float(NUMBERS[2])
