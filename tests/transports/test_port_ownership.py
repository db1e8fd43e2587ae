"""Whose a listening socket is."""

import pytest

from mcpsup.platform.accounts import own_uid
from mcpsup.platform.ports import Holder, Listener, Survey
from mcpsup.transports.local_http.ownership import owner_of

US, OTHER = own_uid(), own_uid() + 1


def outsider(name, *ancestors):
    return [Holder(7, name, ancestors, in_group=False, in_tree=False)]


@pytest.mark.parametrize(
    ("program", "uid", "holders", "owner"),
    [
        ("docker", 0, [], "engine"),
        ("docker", 0, outsider("docker-proxy"), "engine"),
        ("podman", US, outsider("rootlessport"), "engine"),
        ("docker", 0, outsider("node", "containerd-shim"), "engine"),
        ("docker", US, outsider("node", "bash"), "stranger"),
        ("docker", OTHER, outsider("docker-proxy"), "stranger"),
        ("docker", OTHER, [], "stranger"),
        ("node", 0, outsider("docker-proxy"), "stranger"),
        ("node", 0, [], "stranger"),
    ],
)
def test_an_engine_is_trusted_only_for_a_container_s_server(program, uid, holders, owner):
    listener = Listener("127.0.0.1", uid, inode=1)
    assert owner_of(listener, Survey({listener: holders}, {program}, set())) == owner


def test_a_server_whose_files_are_hidden_is_known_by_its_user():
    listener = Listener("127.0.0.1", OTHER, inode=1)
    assert owner_of(listener, Survey({listener: []}, {"sudo"}, {OTHER})) == "server"
    assert owner_of(listener, Survey({listener: []}, {"sudo"}, {US})) == "stranger"


@pytest.mark.parametrize(
    ("host", "is_v6_only", "reached"),
    [
        ("127.0.0.1", False, ["127.0.0.1"]),
        ("::ffff:127.0.0.1", False, ["127.0.0.1"]),
        ("127.0.0.2", False, []),
        ("0.0.0.0", False, ["127.0.0.1"]),
        ("::", False, ["127.0.0.1", "::1"]),
        ("::", True, ["::1"]),
    ],
)
def test_a_listener_counts_only_for_the_addresses_that_reach_it(host, is_v6_only, reached):
    listener = Listener(host, US, is_v6_only=is_v6_only)
    assert list(filter(listener.takes, ["127.0.0.1", "::1"])) == reached
