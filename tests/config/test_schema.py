import json

import jsonschema
import pytest

from mcpsup import load_config
from mcpsup.config.files import read_document
from tests.config import schema
from tests.test_structure import SAMPLES

VALIDATOR = jsonschema.Draft202012Validator(json.loads(schema.PATH.read_text()))


def test_the_shipped_schema_is_what_the_code_gives():
    VALIDATOR.check_schema(VALIDATOR.schema)
    assert VALIDATOR.schema == schema.build(), "run python -m tests.config.schema"


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_the_samples_fit_it(path):
    VALIDATOR.validate(read_document(path).data)


@pytest.mark.parametrize(
    "settings",
    [
        {"timeout": "2m"},
        {"timeout": "soon"},
        {"timeout": "${NOT_SET:-5}"},
        {"timout": 5},
        {"max_queue": 5},
        {"maxQueue": -1},
        {"maxMemory": "1GiB"},
        {"maxMemory": "off"},
        {"maxMemory": "1 parsec"},
        {"restart": "never"},
        {"restart": {"policy": "sometimes"}},
        {"health": {"failures": 0}},
        {"args": "one"},
        {"env": {"A": 1, "B": None}},
        {"start": "lazy", "autoApprove": ["x"]},
        {"sandboxEnabled": True},
    ],
    ids=str,
)
def test_it_agrees_with_the_loader(settings):
    written = {"mcpServers": {"a": {"command": "x", **settings}}}
    config = load_config(written)
    assert VALIDATOR.is_valid(written) == (not config.warnings and not config.servers["a"].problem)
