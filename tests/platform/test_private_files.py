import pytest

from mcpsup.platform import private_files


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize(("keep_mode", "expected"), [(False, 0o600), (True, 0o644)])
def test_a_replaced_file_is_private_unless_it_keeps_its_mode(tmp_path, keep_mode, expected):
    private_files.replace(path := tmp_path / "a/b/file", b"old", keep_mode=keep_mode)
    assert [mode(one) for one in (path, *path.parents[:2])] == [0o600, 0o700, 0o700]
    path.chmod(0o644)
    private_files.replace(path, b"new", keep_mode=keep_mode)
    assert (path.read_bytes(), mode(path)) == (b"new", expected)


def test_appending_goes_to_the_end_even_after_a_read(tmp_path):
    for data in (b"ab", b"c"):
        with private_files.open_to_append(path := tmp_path / "a/file") as file:
            file.seek(0)
            file.read(1)
            file.write(data)
    assert (path.read_bytes(), mode(path)) == (b"abc", 0o600)
