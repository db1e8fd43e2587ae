"""What goes into a sandbox, and what is refused one. tests/contain has real bubblewrap."""

from pathlib import Path

import pytest

from mcpsup import check_server, load_config
from mcpsup.control import sockets
from mcpsup.platform import bubblewrap
from mcpsup.transports.sandbox import installs, places
from mcpsup.transports.sandbox.links import follow
from mcpsup.transports.sandbox.mounts import Mount, Mounts, arguments


def line(table, network=False):
    mounts = Mounts({Path(path): Mount(*kind.split()) for path, kind in table.items()})
    mounts.pin_folders()
    return " ".join(arguments(mounts, network=network, cwd=Path("/a"), env={"A": "1"}))


def test_the_network_is_shared_only_when_asked_for():
    assert "--unshare-net" in line({}) and "--unshare-net" not in line({}, network=True)


def test_inner_mounts_come_last_and_the_folders_above_them_are_pinned():
    assert line({"/a/b/c": "empty", "/a": "write"}).endswith(
        "--bind /a /a --bind /a/b /a/b --tmpfs /a/b/c --remount-ro / --remount-ro /a/b/c "
        "--setenv A 1 --chdir /a"
    )


def test_a_link_is_made_only_where_the_real_one_is_not_seen():
    assert "--symlink usr/bin /bin" in line({"/bin": "link usr/bin"})
    assert "--symlink" not in line({"/bin": "link usr/bin", "/": "read"})


def test_a_path_is_followed_as_the_system_does_even_in_a_loop(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "link").symlink_to("a/b")
    (tmp_path / "loop").symlink_to("loop")
    assert follow(tmp_path / "link/../c").real == tmp_path.resolve() / "a/c"
    assert list(follow(tmp_path / "loop").links.values()) == ["loop"]


def test_every_folder_for_sockets_is_hidden():
    own = places.own_folders()
    assert all(any(map(folder.is_relative_to, own)) for folder in sockets.folders())


@pytest.mark.parametrize(
    ("command", "installing"),
    [
        ("npx -y pkg@1 --key secret", "-y --package=pkg@1 --call true"),
        ("npx --registry r -p pkg program secret", "--registry r -p pkg --call true"),
        ("npm exec --yes -- pkg secret", "exec --yes --package=pkg --call true"),
        ("uvx -p 3.12 --env-file f pkg secret", "-p 3.12 --from pkg python -c "),
        ("uv tool run --from=pkg program secret", "tool run --from=pkg python -c "),
    ],
)
def test_an_installation_gets_only_the_runners_own_arguments(command, installing):
    program, *args = command.split()
    config = load_config({"mcpServers": {"a": {"command": program, "args": args}}}).servers["a"]
    assert " ".join(installs.command(config)) == installing


def test_a_runners_settings_lose_their_credentials():
    text = b"registry=https://me:made-up@r/\n//r/:_authToken=made-up\n; made-up\nbefore=2020\n"
    assert installs.without_credentials(text) == b"registry=https://r/\nbefore=2020\n"


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"url": "https://mcp.invalid/"}, "does not start its process"),
        ({"command": "sh", "args": ["-c", "docker run -i image"]}, '"docker run" would run'),
        ({"command": "ssh", "args": ["host.invalid"]}, '"ssh" would run'),
        ({"command": "server", "url": "http://localhost:1/"}, "without a network"),
        ({"command": "server"}, "needs Linux"),
    ],
)
async def test_what_it_cannot_hold_is_not_started(entry, reason, monkeypatch):
    monkeypatch.setattr(bubblewrap, "IS_SUPPORTED", "Linux" not in reason)
    failure = (await check_server(entry | {"sandbox": True})).status.last_failure
    assert "sandbox cannot be enforced" in failure.cause and reason in failure.cause
