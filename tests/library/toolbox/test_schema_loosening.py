"""Whatever a tool's schema accepts, each API's form of it accepts, as `jsonschema` judges."""

import json
import os
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for

from mcpsup.catalog import argument_schemas
from mcpsup.library.toolbox import schemas

DRAFT_4, DRAFT_6, DRAFT_7 = (f"http://json-schema.org/draft-0{n}/schema#" for n in (4, 6, 7))
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"
EXAMPLES = int(os.environ.get("LOOSENING_EXAMPLES", "250"))
NAMES = ["a", "b", "c d"]  # the last is renamed for Anthropic
SCALARS = [None, True, 0, 1, 1.0, 2.5, "", "a", "b"]
TYPES = ["string", "integer", "number", "array", "object", "null"]
PATTERNS = ["^a", " ", "_", "a|--", "b|&&"]  # Python takes the last two, and the repair does not
TEXT, NUMBER, DROPPED = {"type": "string"}, {"type": "number"}, {"pattern": "a|--"}


class Generator:
    """Small schemas over few names and values, so that keywords meet and instances fit."""

    def __init__(self, chance):
        self.chance = chance
        self.draft = chance.choice([None] * 6 + [DRAFT_4, DRAFT_6, DRAFT_7, DRAFT_2019])

    def root(self):
        # A definition refers to itself only from within an instance, or validation would not end.
        definitions = {"x": self.schema(2, []), "y": self.schema(2, ["#/$defs/x"])}
        refs = ["#/$defs/x", "#/$defs/y"]
        argument = {"properties": {"a": self.schema(3, refs)}}
        root = argument if self.chance.random() < 0.5 else self.keywords(3, refs)
        return root | {"$defs": definitions} | ({"$schema": self.draft} if self.draft else {})

    def schema(self, depth, refs):
        if self.draft != DRAFT_4 and self.chance.random() < 0.1:
            return self.chance.random() < 0.5
        return self.keywords(depth, refs)

    def keywords(self, depth, refs):
        pick, some = self.chance.choice, self.some

        def beside():
            return self.schema(depth - 1, refs)

        def within():
            return self.schema(depth - 1, ["#", "#/$defs/x", "#/$defs/y"])

        def several():
            return [beside() for _ in range(pick([1, 2, 2, 3]))]

        def rest():
            return pick([False, within()])

        plain = [
            lambda: {"type": pick([pick(TYPES), some(TYPES)])},
            lambda: {"pattern": pick(PATTERNS)},
            lambda: {"required": some(NAMES)},
            lambda: {"const": pick(SCALARS)},
            lambda: {"enum": some([None, 1, "a", [], {}])},
            lambda: {"minimum": 1, "exclusiveMinimum": self.draft == DRAFT_4 or 1},
            lambda: {pick(["maxLength", "minItems", "maxProperties"]): pick([0, 1])},
            lambda: {pick(["dependencies", "dependentRequired"]): {pick(NAMES): some(NAMES)}},
            lambda: {"$ref": pick(refs)} if refs else {},
            lambda: {"$ref": pick(refs)} if refs else {},
        ]
        nested = [
            lambda: {pick(["allOf", "anyOf", "oneOf"]): several()},
            lambda: {pick(["anyOf", "oneOf"]): several()},
            lambda: {"not": beside()},
            lambda: {key: beside() for key in ["if", *some(["then", "else"])]},
            lambda: {"dependentSchemas": {pick(NAMES): beside()}},
            lambda: {"properties": {name: within() for name in some(NAMES)}},
            lambda: {"properties": {pick(NAMES): within()}, "additionalProperties": rest()},
            lambda: {
                "patternProperties": {pick(PATTERNS): within()},
                "additionalProperties": rest(),
            },
            lambda: {"propertyNames": within()},
            lambda: {pick(["additionalProperties", "unevaluatedProperties"]): rest()},
            lambda: {"unevaluatedProperties": rest(), "allOf": several()},
            lambda: {"unevaluatedItems": rest(), pick(["allOf", "anyOf"]): several()},
            lambda: {"prefixItems": [within()], "items": within()},
            lambda: {"items": [within()], "additionalItems": rest()} if self.draft else {},
            lambda: {pick(["items", "contains"]): within()},
            lambda: {"contains": within(), pick(["minContains", "maxContains"]): pick([0, 0.0, 1])},
        ]
        makers = self.chance.choices(plain + nested * 2 if depth else plain, k=pick([1, 1, 2, 3]))
        return {key: member for make in makers for key, member in make().items()}

    def some(self, values):
        return self.chance.sample(values, self.chance.choice([1, 2]))

    def arguments(self, depth=2):
        return {name: self.value(depth) for name in NAMES if self.chance.random() < 0.55}

    def value(self, depth):
        match self.chance.randrange(3) if depth else 0:
            case 0:
                return self.chance.choice(SCALARS)
            case 1:
                return [self.value(depth - 1) for _ in range(self.chance.randrange(3))]
        return self.arguments(depth - 1)


def accepted(schema, instances):
    original = validator_for(schema, default=Draft202012Validator)(schema)
    return [one for one in instances if original.is_valid(one)]


def assert_still_accepted(schema, instances):
    plain, inlined = (schemas.repair(schema, inline=inline) for inline in (False, True))
    forms = [(plain, {}), (inlined, {})]
    forms.append((schemas.with_portable_keys(plain), schemas.renamed_keys(plain)))
    for form, names in forms:
        validator = Draft202012Validator(form)
        for one in instances:
            sent = {names.get(key, key): value for key, value in one.items()}
            assert validator.is_valid(sent), json.dumps([schema, one, form])


# Hypothesis draws only a seed, since the schemas are small already and each takes many choices.
@settings(max_examples=EXAMPLES, derandomize=True, database=None, deadline=None)
@given(st.integers(0, 2**64))
def test_a_repair_only_loosens(seed):
    generate = Generator(random.Random(seed))
    schema, instances = generate.root(), [generate.arguments() for _ in range(20)]
    try:
        instances = accepted(schema, instances)
    except TypeError:  # jsonschema cannot judge a boolean `items` in some older drafts
        return
    assert_still_accepted(schema, instances)


def argument(schema, value, **root):
    return {"properties": {"a": schema}, **root}, {"a": value}


CLOSED = {"properties": {"a": TEXT}, "additionalProperties": False}
X = {"$ref": "#/$defs/x"}
CASES = {
    "oneOf": argument({"oneOf": [TEXT, DROPPED]}, "b"),
    "oneOf beside anyOf": argument({"oneOf": [TEXT, False], "anyOf": [TEXT]}, "b"),
    "not": argument({"not": TEXT | DROPPED}, "b"),
    "not of a definition": argument({"not": X}, "b", **{"$defs": {"x": TEXT | DROPPED}}),
    "if": argument({"if": TEXT | DROPPED, "then": NUMBER}, "b"),
    "maxContains": argument({"contains": TEXT | DROPPED, "maxContains": 1}, ["a", "b"]),
    "minContains": argument({"contains": TEXT, "minContains": 0.0}, []),
    "patternProperties": argument(CLOSED | {"patternProperties": {"b|--": {}}}, {"b": 1}),
    "unevaluatedItems": argument({"contains": {}, "unevaluatedItems": False}, [1]),
    "added items": argument({"not": {"type": "array", "unevaluatedItems": False}}, [1]),
    "unevaluatedProperties": (
        {"allOf": [{"patternProperties": {"": {}}}], "unevaluatedProperties": False},
        {"a": 1},
    ),
    "$ref with properties": argument(
        X | {"properties": {"b": {}}}, {"a": ""}, **{"$defs": {"x": CLOSED}}
    ),
    "$ref under $id": argument(
        X | {"$id": "urn:a", "$defs": {"x": TEXT}}, "a", **{"$defs": {"x": NUMBER}}
    ),
    "$ref in draft 7": argument(X | NUMBER, "a", **{"$schema": DRAFT_7, "$defs": {"x": TEXT}}),
    "prefixItems in draft 7": argument({"prefixItems": [TEXT]}, [1], **{"$schema": DRAFT_7}),
    "integer in draft 4": argument({"not": {"type": "integer"}}, 1.0, **{"$schema": DRAFT_4}),
    "open alternative": ({"anyOf": [CLOSED, {"required": ["b"]}]}, {"a": 1, "b": 1}),
    "renamed argument": (
        {"properties": {"c d": {}}, "propertyNames": {"maxLength": 3}},
        {"c d": 1},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_loosening_a_part_does_not_tighten_the_whole(case):
    schema, instance = CASES[case]
    assert accepted(schema, [instance])
    assert_still_accepted(schema, [instance])


@pytest.mark.parametrize("inline", [False, True])
def test_what_needs_no_repair_keeps_its_force(inline):
    fields = {
        "one": {"oneOf": [TEXT | {"$comment": "x"}, X]},
        "other": {"not": TEXT, "if": NUMBER, "then": {"minimum": 1}},
        "closed": {"allOf": [{"properties": {"a": TEXT}}], "unevaluatedProperties": False},
    }
    schema = {"properties": fields | {"mended": DROPPED}, "$defs": {"x": {"maxLength": 1}}}
    validator = Draft202012Validator(schemas.repair(schema, inline=inline))
    refused = [{"one": "a"}, {"other": "a"}, {"other": 0}, {"closed": {"b": 1}}]
    assert not any(map(validator.is_valid, refused))


def test_closed_alternatives_keep_the_types_of_their_arguments():
    other = {"properties": {"b": NUMBER}, "additionalProperties": False}
    schema = schemas.repair({"anyOf": [CLOSED, other, {"type": "null"}]}, inline=False)
    assert schema["properties"] == {"a": TEXT, "b": NUMBER}


@pytest.mark.parametrize(
    "schema",
    [
        {"if": {"properties": {"a": NUMBER}}, "then": {"required": ["c"]}},
        {"not": {"properties": {"a": NUMBER}}},
        {"minProperties": 2},
        {"oneOf": [{"properties": {"a": one}} for one in (TEXT, NUMBER)], "anyOf": [{}]},
        {"oneOf": [{"maxProperties": 1}, {"required": ["b"]}]},
        {"dependentSchemas": {"b": {"required": ["a"]}}},
        {"$schema": DRAFT_7, "dependencies": {"b": ["a"]}},
    ],
)
def test_fixing_an_argument_leaves_the_rest_of_a_valid_call_valid(schema):
    assert accepted(schema, [{"a": "fixed", "b": "given"}])
    assert accepted(argument_schemas.without(schema, ["a"]), [{"b": "given"}])


def assert_rest_accepted(schema, instances):
    left = argument_schemas.without(schema, ["a"])
    for one in instances:
        rest = {name: value for name, value in one.items() if name != "a"}
        assert accepted(left, [rest]), json.dumps([schema, one, left])


@settings(max_examples=EXAMPLES, derandomize=True, database=None, deadline=None)
@given(st.integers(0, 2**64))
def test_fixing_an_argument_only_loosens(seed):
    generate = Generator(random.Random(seed))
    schema = generate.root() | generate.chance.choice([{}, X, {"$ref": "#/$defs/y"}])
    try:
        instances = accepted(schema, [generate.arguments() | {"a": "a"} for _ in range(20)])
    except TypeError:
        return
    assert_rest_accepted(schema, instances)


def referring(target, **root):
    return X | {"$defs": {"x": target}} | root


TREE = {"properties": {"a": TEXT, "b": {"$ref": "#"}}, "additionalProperties": False}
B_IS_TEXT = {"properties": {"b": TEXT}}
FIXED_CASES = {
    "ignored beside $ref in draft 7": (referring({}, required=["c"], **{"$schema": DRAFT_7}), 1),
    "then beside $ref": (referring({"if": B_IS_TEXT}, then={"required": ["c"]}), "b"),
    "patterns on both sides of $ref": (
        referring(
            {"patternProperties": {"^a": {}}},
            patternProperties={".": {}},
            additionalProperties=False,
        ),
        1,
    ),
    "definitions on both sides of $ref": (
        referring({"properties": {"b": {"not": X}}, "required": ["a"], "$defs": {"x": {}}}),
        {},
    ),
    "the root within an argument": (TREE, {"a": "inner"}),
    "the root within an argument, behind $ref": (referring(TREE), {"a": "inner"}),
    "a branch within an argument": (
        {"allOf": [TREE | {"properties": {"a": TEXT, "b": {"$ref": "#/allOf/0"}}}]},
        {"a": "inner"},
    ),
    "an escaped name": (
        {"properties": {"b": {"not": {"$ref": "#/$defs/c%20d"}}}, "$defs": {"c d": TEXT}},
        1,
    ),
    "a value that looks like a reference": ({"properties": {"b": {"const": X}}}, X),
}


@pytest.mark.parametrize("case", FIXED_CASES)
def test_fixing_an_argument_keeps_the_meaning_of_references(case):
    schema, value = FIXED_CASES[case]
    assert accepted(schema, [{"a": "fixed", "b": value}])
    assert_rest_accepted(schema, [{"b": value}])


def test_a_fixed_argument_stays_in_the_nested_objects_of_a_recursive_schema():
    left = argument_schemas.without(TREE | {"required": ["a"]}, ["a"])
    given = [{}, {"a": ""}, {"b": {}}, {"b": {"a": 1}}, {"b": {"a": "", "b": {"a": ""}}}]
    assert accepted(left, given) == [given[0], given[-1]]


def test_an_argument_keeps_a_type_that_it_shared_with_a_fixed_one():
    schema = {"properties": {"a": TEXT, "b": {"$ref": "#/properties/a", "description": "B"}}}
    assert argument_schemas.without(schema, ["a"]) == {
        "properties": {"b": TEXT | {"description": "B"}}
    }
