"""The public surface, as lines. After adding to it: python -m tests.surface.describe"""

import enum
import inspect
import re
from pathlib import Path

import click

import mcpsup
from mcpsup import adapters, aio, sync, testing
from mcpsup.cli.main import mcpsup as group
from mcpsup.config import keys

PATH = Path(__file__).with_name("surface.txt")
INTERNAL = ("MCPSUP_INSIDE", "MCPSUP_DETACHED")
# Of these classes, only what the docs name is public.
PARTLY = {
    "Config": "servers warnings path project_file",
    "CallFailed": "kind server may_have_run",
    "ServerError": "code message data",
    "Replay": "unrecorded",
    "Server": """tool kill freeze delay cut tear pollute crash_during calls received tools prompts
        resources resource_templates instructions start_delay failing_starts journal""",
}
SAMPLES = {
    type(one): one
    for one in (testing.Server(), mcpsup.CallFailed("timeout", "", ""), mcpsup.ServerError(0, ""))
}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    return str(inspect.Signature(bare))


def members(prefix, cls):
    if issubclass(cls, enum.Enum):
        yield from (f"{prefix}.{one.name} = {one.value}" for one in cls)
        return
    sample = SAMPLES.get(cls, cls)
    inherited = dir(Exception) if issubclass(cls, Exception) else ()
    for name in PARTLY.get(cls.__name__, "").split() or dir(cls):
        if not name.startswith("_") and name not in inherited:
            member = getattr(sample, name)
            yield f"{prefix}.{name}{signature(member) if inspect.isroutine(member) else ''}"


def library():
    frameworks = [getattr(adapters, name) for name in adapters.__all__]
    for module in (mcpsup, aio, sync, testing, *frameworks):
        for name in module.__all__:
            value, prefix = getattr(module, name), f"{module.__name__}.{name}"
            yield prefix + (signature(value) if inspect.isfunction(value) else "")
            if inspect.isclass(value) and module in (mcpsup, testing):
                yield from members(prefix, value)


def commands():
    for name in group.list_commands(None):
        if not (command := group.get_command(None, name)).hidden:
            yield f"command {name}"
            for one in command.params:
                words = one.opts if isinstance(one, click.Option) else [one.name.upper()]
                yield from (f"command {name} {word}" for word in words)
                choices = getattr(one.type, "choices", ())
                yield from (f"command {name} {words[-1]} {choice}" for choice in choices)


def config():
    tables = {"": keys.TOP, "mcpServers.*.": keys.SERVER}
    for prefix, table in list(tables.items()):
        nested = [key for key in table if key.field in keys.NESTED]
        tables |= {f"{prefix}{key.spellings[0]}.": keys.NESTED[key.field][0] for key in nested}
    for prefix, table in tables.items():
        yield from (f"key {prefix}{spelling}" for key in table for spelling in key.spellings)


def names():
    """Variables, metrics, and the tools that mcpsup itself offers."""
    for path in Path(mcpsup.__file__).parent.rglob("*.py"):
        found = re.findall(r'"(MCPSUP_\w*[A-Z]|mcpsup_\w+)"', path.read_text())
        yield from (f"name {name}" for name in found if name not in INTERNAL)


def describe():
    return sorted({*library(), *commands(), *config(), *names()})


if __name__ == "__main__":
    PATH.write_text("\n".join([*describe(), ""]))
