"""The lists in tests/left_out."""

from tests.support import left_out


def test_every_entry_names_known_systems_and_tests_that_exist():
    for entry in left_out.entries():
        file, _, test = entry.tests.partition("::")
        assert set(entry.systems) <= set(left_out.LABELS), entry
        assert (left_out.ROOT / file).exists(), entry
        assert not test or test.partition("[")[0] in left_out.test_names(left_out.ROOT / file), (
            entry
        )


def test_an_entry_covers_no_test_whose_name_only_begins_like_it():
    entry = left_out.Entry(["wine"], "a reason", "tests/a.py::test_a")
    assert entry.covers("tests/a.py::test_a") and entry.covers("tests/a.py::test_a[1]")
    assert not entry.covers("tests/a.py::test_all")
