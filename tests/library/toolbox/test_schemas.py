import copy
import json
import random

import pytest
from jsonschema import Draft202012Validator as Validator

from mcpsup.library.toolbox.schemas import MAX_INLINED, repair

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
TREE = {
    "properties": {"root": {"$ref": "#/$defs/Node"}},
    "$defs": {
        "Node": {
            "type": "object",
            "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/Node"}}},
        }
    },
}

both_ways = pytest.mark.parametrize("inline", [False, True])


def repaired(schema, inline=False):
    """Checked against the rules that every model API has."""
    before = copy.deepcopy(schema)
    result = repair(schema, inline=inline)
    Validator.check_schema(result)
    assert schema == before and result["type"] == "object"
    assert set(result.get("required", ())) <= result["properties"].keys()
    assert not result.keys() & {"oneOf", "anyOf", "allOf", "enum", "not", "$ref"}
    return result


@both_ways
def test_a_sound_schema_is_left_alone(inline):
    fields = {
        "id": {"type": "string", "pattern": r"^[a-z]\d+$", "default": None},
        "type": {"anyOf": [NUMBER, {"type": "null"}], "description": "Named like a keyword"},
        "$ref": {"type": "array", "items": {"enum": [1, 2]}, "minItems": 0},
    }
    schema = {"type": "object", "properties": fields, "additionalProperties": False}
    assert repaired(schema, inline) == schema


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"type": ["array", "null"]}, {"type": ["array", "null"], "items": {}}),
        ({"type": "array", "items": [TEXT, NUMBER]}, {"type": "array", "items": {}}),
        ({"type": "Int"}, {"type": "integer"}),
        ({"type": "any"}, {}),
        ({"type": "string", "required": True}, TEXT),
        ({"minimum": 0, "exclusiveMinimum": True}, {"minimum": 0}),
        ({"enum": [], "description": None, "maxLength": "9"}, {}),
        ({"pattern": r"^\p{L}+$"}, {}),
        ({"pattern": "[[:alpha:]]"}, {}),
        ({"$ref": "#/$defs/Missing"}, {}),
        ({"$ref": "other.json#/x"}, {}),
        ({"$ref": "#/properties/other"}, NUMBER),
        ("string", {}),
    ],
)
def test_an_unsound_argument_is_mended_or_loosened(given, expected):
    assert repaired({"properties": {"x": given, "other": NUMBER}})["properties"]["x"] == expected


def test_the_root_always_has_properties_for_what_it_requires():
    assert repaired({}) == {"type": "object", "properties": {}}
    assert repaired({"required": ["x", "x"]})["properties"] == {"x": {}}


@pytest.mark.parametrize("combinator", ["oneOf", "anyOf"])
def test_alternatives_at_the_root_become_one_object_and_a_sentence(combinator):
    branches = [
        {"properties": {"repo": TEXT, "key": TEXT, "url": TEXT}, "required": ["repo", "url"]},
        {"properties": {"repo": TEXT, "key": NUMBER, "path": TEXT}, "required": ["repo", "path"]},
    ]
    assert repaired({combinator: branches, "additionalProperties": False}) == {
        "type": "object",
        "properties": {"repo": TEXT, "key": {"anyOf": [TEXT, NUMBER]}, "url": TEXT, "path": TEXT},
        "required": ["repo"],
        "description": "Give url, or path.",
    }


@both_ways
def test_references_at_the_root_are_followed(inline):
    parts = {name: {"properties": {name: TEXT}, "required": [name]} for name in "xy"}
    schema = {"$ref": "#/$defs/x", "allOf": [{"$ref": "#/$defs/y"}], "$defs": parts}
    assert repaired(schema, inline)["required"] == ["x", "y"]


def test_recursion_is_kept_or_else_cut_where_it_repeats():
    assert repaired(TREE) == {"type": "object", **TREE}
    children = {"type": "array", "items": {"type": "object"}}
    root = {"type": "object", "properties": {"children": children}}
    assert repaired(TREE, inline=True) == {"type": "object", "properties": {"root": root}}


@both_ways
def test_references_in_a_circle_end(inline):
    circle = {"x": {"$ref": "#/$defs/y"}, "y": {"$ref": "#/$defs/x"}}
    schema = repaired({"properties": {"p": {"$ref": "#/$defs/x"}}, "$defs": circle}, inline)
    assert Validator(schema).is_valid({"p": 1})


def test_references_that_double_at_each_step_stay_bounded():
    steps = {
        f"d{n}": {"properties": {side: {"$ref": f"#/$defs/d{n + 1}"} for side in "lr"}}
        for n in range(40)
    }
    schema = repair({"$ref": "#/$defs/d0", "$defs": steps}, inline=True)
    assert len(json.dumps(schema)) < 2 * MAX_INLINED


@both_ways
def test_any_jumble_of_keywords_comes_out_valid(inline):
    keywords = """type properties required items prefixItems oneOf anyOf allOf not if then enum
        const $ref $defs definitions additionalProperties pattern minimum dependentRequired
        multipleOf description examples x"""
    leaves = [None, True, -1, 2.5, "array", "x", "(", "#", "#/$defs/x", "#/properties/x", [], {}]
    chance = random.Random(1)

    def jumble(depth):
        return {key: member(depth - 1) for key in chance.sample(keywords.split(), 4)}

    def member(depth):
        match chance.randrange(4) if depth else 0:
            case 0:
                return chance.choice(leaves)
            case 1:
                return [member(depth - 1), jumble(depth)]
            case 2:
                return {"x": jumble(depth)}
        return jumble(depth)

    for _ in range(150):
        assert "properties" in repaired(jumble(3), inline)
