"""The public surface, as lines. After adding to it: python -m tests.surface.describe"""

import enum
import inspect
from pathlib import Path

import click

import mcpsup
from mcpsup import aio, sync, testing
from mcpsup.cli.main import mcpsup as group
from mcpsup.config import keys

PATH = Path(__file__).with_name("surface.txt")
# Of these classes, only what the docs name is public.
PARTLY = {
    "Config": "servers warnings path project_file",
    "Server": """tool kill freeze delay cut tear pollute crash_during calls received tools prompts
        resources templates instructions start_delay failing_starts journal""",
}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    return str(inspect.Signature(bare))


def members(prefix, cls):
    if issubclass(cls, enum.Enum):
        yield from (f"{prefix}.{one.name} = {one.value}" for one in cls)
        return
    sample = cls() if cls is testing.Server else cls
    inherited = dir(Exception) if issubclass(cls, Exception) else ()
    for name in PARTLY.get(cls.__name__, "").split() or dir(cls):
        if not name.startswith("_") and name not in inherited:
            member = getattr(sample, name)
            yield f"{prefix}.{name}{signature(member) if inspect.isroutine(member) else ''}"


def library():
    for module in (mcpsup, aio, sync, testing):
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


def config():
    tables = {"": keys.TOP, "mcpServers.*.": keys.SERVER}
    tables |= {f"{field}.": table for field, (table, _) in keys.NESTED.items()}
    for prefix, table in tables.items():
        yield from (f"key {prefix}{spelling}" for key in table for spelling in key.spellings)


def describe():
    return sorted({*library(), *commands(), *config()})


if __name__ == "__main__":
    PATH.write_text("\n".join([*describe(), ""]))
