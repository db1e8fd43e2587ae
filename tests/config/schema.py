"""Writes configs/mcpsup.schema.json: python -m tests.config.schema

The keys come from the code and the descriptions from the docs, so neither can drift.
"""

import json
import re
from pathlib import Path

from mcpsup.config import error_patterns, keys, tool_calls, tool_overrides, values

ROOT = Path(__file__).parents[2]
PATH = ROOT / "configs/mcpsup.schema.json"

VARIABLE = {"type": "string", "pattern": r"\$\{"}
TEXT = {"type": "string"}
SCALAR = {"type": ["string", "number", "boolean"]}
WORDS = {"type": ["string", "array"], "items": TEXT}
FLAG = {"type": "boolean"}


def quantity(units):
    pattern = rf"^\s*(\d+\.?\d*|\.\d+)\s*({units})?\s*$"
    return {"type": ["number", "string"], "minimum": 0, "pattern": pattern}


DURATION, SIZE = quantity("ms|s|sec|m|min|h|d"), quantity("[kKmMgG][iI]?[bB]|[bB]")
MAP = {"type": "object", "additionalProperties": {"type": [*SCALAR["type"], "null"]}}
CALL = {
    "type": ["string", "object"],
    "properties": {"tool": TEXT, "arguments": {"type": "object"}},
    "required": ["tool"],
    "additionalProperties": False,
}
KEYRING_ENTRY = {
    "type": ["string", "array", "object"],
    "items": TEXT,
    "minItems": 2,
    "maxItems": 2,
    "properties": dict.fromkeys(("service", "username", "user", "account"), TEXT),
    "additionalProperties": False,
}
SECRET = {
    "type": "object",
    "properties": {
        "keyring": {"anyOf": [KEYRING_ENTRY, {"const": True}]},
        "command": {"type": "array", "items": SCALAR, "minItems": 1},
        "description": TEXT,
    },
    "oneOf": [{"required": ["keyring"]}, {"required": ["command"]}],
    "additionalProperties": False,
}
SECRETS = {"type": "object", "additionalProperties": SECRET}
BY_READER = {
    tool_calls.read_one: CALL,
    tool_calls.read_list: {"anyOf": [{"type": "array", "items": CALL}, CALL]},
    values.text: SCALAR,
    values.word: TEXT,
    values.word_or_false: {"anyOf": [TEXT, {"const": False}]},
    values.texts: {"type": "array", "items": SCALAR},
    values.words: WORDS,
    error_patterns.read: WORDS,
    values.separated_words: WORDS,
    values.scope: WORDS,
    values.environment: MAP,
    values.headers: MAP,
    values.loopback_url: TEXT,
    values.name_template: {"type": "string", "pattern": r"\{name\}"},
    values.transport: {"enum": ["stdio", "http", "streamable-http", "streamableHttp", "sse", "ws"]},
    values.flag: FLAG,
    values.flag_or_words: {"type": ["boolean", "array"], "items": TEXT},
    values.all_or_words: {"anyOf": [FLAG, WORDS]},
    values.duration: DURATION,
    values.positive_duration: DURATION | {"exclusiveMinimum": 0},
    values.size: SIZE | {"exclusiveMinimum": 0},
}
BY_READER[tool_overrides.read] = {
    "type": "object",
    "additionalProperties": {
        "type": "object",
        "properties": {
            "name": TEXT,
            "description": TEXT,
            "arguments": {"type": "object"},
            "timeout": BY_READER[values.positive_duration],
            "readOnly": FLAG,
        },
        "patternProperties": {"_": {}},
        "additionalProperties": False,
    },
}


def of_reader(read):
    if read in BY_READER:
        return BY_READER[read]
    maker, cells = read.__qualname__.partition(".")[0], read.__closure__ or [None]
    match maker:
        case "choice":
            return {"enum": list(cells[0].cell_contents)}
        case "whole":
            return {"type": "integer", "minimum": cells[0].cell_contents}
        case "or_off":
            return {"anyOf": [of_reader(cells[0].cell_contents), {"enum": [False, "off"]}]}
        case "url":
            return {"type": "string", "pattern": f"^$|^({'|'.join(cells[0].cell_contents)})://"}
    assert maker == "<lambda>"  # the opposite of a flag
    return FLAG


def meanings():
    rows = re.findall(
        r"^\| (`.*?) \|(?:.*\|)? (.+) \|$", (ROOT / "docs/configuration.md").read_text(), re.M
    )
    plain = [(names, re.sub(r"\[(.*?)\]\(.*?\)", r"\1", text)) for names, text in rows]
    return {name: text for names, text in plain[::-1] for name in re.findall("`(.*?)`", names)}


def of_table(table, within="", **more):
    properties, docs = {}, meanings()
    for key in table:
        for spelling in key.spellings:
            meaning = docs.get(f"{within}.{spelling}") or docs.get(spelling)
            about = {"description": meaning} if meaning else {}
            properties[spelling] = about | (more.pop(spelling, None) or of_key(key))
    # snake_case is not listed, so that an editor offers each key once.
    others = {"patternProperties": {"_": {}}, "additionalProperties": False}
    return {"type": "object", "properties": properties | more, **others}


def of_key(key):
    if key.field not in keys.NESTED:
        schema = of_reader(key.read)
        is_free_text = schema in (TEXT, SCALAR, WORDS, MAP)
        return schema if is_free_text else {"anyOf": [schema, {"$ref": "#/$defs/variable"}]}
    table, short = keys.NESTED[key.field]
    whole = of_table(table, key.spellings[0])
    brief = {"const": "oauth"} if key.field == "auth" else whole["properties"].get(short)
    brief = FLAG if key.field == "sandbox" else brief
    return {"anyOf": [whole, brief]} if brief else whole


def build():
    server = {"$ref": "#/$defs/server"}
    servers = {"type": "object", "additionalProperties": server}
    ignored = {name: {} for name in ("description", "autoApprove", "alwaysAllow", "trust")}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "mcpsup config",
        **of_table(
            keys.TOP, mcpServers=servers, defaults=server, secrets=SECRETS, **{"$schema": TEXT}
        ),
        "$defs": {"variable": VARIABLE, "server": of_table(keys.SERVER, **ignored)},
    }


if __name__ == "__main__":
    PATH.write_text(json.dumps(build(), indent=2, ensure_ascii=False) + "\n")
