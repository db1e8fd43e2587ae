"""`logout` leaves no token behind, whatever has become of the server's entry."""

import pytest
import trio

from mcpsup import LoginFailed, NotFound, load_config
from mcpsup.auth.store import Login, LoginStore
from mcpsup.config.model import AuthConfig, ServerConfig
from mcpsup.library import logins


async def stored(remote, name="a", client="me"):
    store = LoginStore(ServerConfig(name=name, url=remote.url, auth=AuthConfig(client_id=client)))
    revocation = f"{remote.base}/revocation"
    await store.replace(Login(client_id=client, refresh_token="kept", revocation_url=revocation))
    return store.path


@pytest.mark.parametrize(
    "change",
    [
        {"disabled": True},
        {"timeout": "never mind"},
        {"url": "http://127.0.0.1:1/moved", "auth": {"clientId": "me", "clientSecret": "new"}},
        {"auth": {"clientId": "other", "clientSecret": "new"}},
        {"headers": {"Authorization": "fixed"}},
    ],
    ids=range(5),
)
async def test_a_changed_entry_is_logged_out_and_its_new_secret_goes_nowhere(remote, change):
    path, others = await stored(remote), await stored(remote, "b")
    assert await logins.logout(load_config(remote.config(**change)).servers["a"])
    assert "kept" not in path.read_text() and "kept" in others.read_text()
    assert [visit.form for visit in remote.visits] == [{"token": "kept", "client_id": "me"}]


async def test_an_unchanged_entry_revokes_with_its_secret(remote):
    await stored(remote)
    auth = {"flow": "authorization_code", "clientId": "me", "clientSecret": "secret"}
    await logins.logout(load_config(remote.config(auth=auth)).servers["a"])
    assert [visit.form["client_secret"] for visit in remote.visits] == ["secret"]


async def test_tokens_are_forgotten_though_they_cannot_be_revoked(remote):
    path = await stored(remote)
    assert await logins.logout(ServerConfig(name="a", url=remote.url, ca_file="/no/such/file"))
    assert "kept" not in path.read_text()


@pytest.mark.parametrize("by_url", [False, True])
async def test_a_name_or_a_url_finds_all_of_its_logins(remote, by_url):
    paths = [await stored(remote, client=client) for client in ("me", "earlier")]
    server = f"{remote.url}?key=1" if by_url else "a"
    assert [await logins.logout(server) for _ in range(2)] == [True, False]
    assert not [path for path in paths if "kept" in path.read_text()]
    with pytest.raises(NotFound, match='Did you mean "a"'):
        await logins.logout("aa")


async def test_a_newer_releases_file_is_reported_and_the_others_are_erased(remote):
    newer, path = [await stored(remote, client=client) for client in ("new", "me")]
    newer.write_text(newer.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(LoginFailed, match="newer mcpsup"):
        await logins.logout("a")
    assert "kept" in newer.read_text() and "kept" not in path.read_text()


@pytest.mark.parametrize("config", [None, "{broken"])
def test_the_command_needs_no_config(bench, remote, config):
    path = trio.run(stored, remote)
    if config:
        (bench.folder / "mcp.json").write_text(config)
    done = bench.run("logout", *["-c", "mcp.json"] * bool(config), "a")
    assert (done.returncode, done.stdout) == (0, "a: logged out\n")
    assert "kept" not in path.read_text()


def test_the_command_does_not_take_a_typo_for_a_logout(bench, remote):
    done = bench.run("logout", "-c", bench.write(remote.config()), "aa")
    assert done.returncode == 2 and 'Did you mean "a"' in done.stderr
