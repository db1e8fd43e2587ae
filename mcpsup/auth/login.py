"""The login in a browser: the authorization code flow, with PKCE."""

import base64
import contextlib
import hashlib
import secrets
from collections.abc import Iterator
from typing import Final

import httpx
import trio

from mcpsup.auth import grants
from mcpsup.auth.discovery import Authority, Challenge, discover, named_authority
from mcpsup.auth.redirect_listener import ShowUrl, open_redirect_listener
from mcpsup.auth.store import Login, LoginStore
from mcpsup.auth.tokens import union
from mcpsup.auth.web import complaint, fetch
from mcpsup.config.model import AuthConfig, ServerConfig
from mcpsup.errors import LoginFailed
from mcpsup.protocol import client_info
from mcpsup.text import quoted, seconds

USER_WAIT: Final = 600

_METHODS: Final = {"none": "body", "client_secret_basic": "basic", "client_secret_post": "body"}


@contextlib.contextmanager
def in_time(limit: float, what: str) -> Iterator[None]:
    with trio.move_on_after(limit):
        yield
        return
    raise LoginFailed(f"{what} gave no answer in {seconds(limit)}")


async def log_in(
    server: ServerConfig, http: httpx.AsyncClient, challenge: Challenge, show_url: ShowUrl
) -> None:
    config, store = server.auth or AuthConfig(), LoginStore(server)
    old = store.read()
    with in_time(server.connect_timeout, "the authorization server"):
        authority = await _authority(server, http, challenge.metadata_url or old.metadata_url)
    if config.client_id and old.client_id and old.issuer != authority.issuer:
        raise LoginFailed(
            f'"clientId" was used with {quoted(old.issuer)}, but the server now names '
            f"{quoted(authority.issuer)}. If that is right, log out first."
        )
    async with open_redirect_listener(config.redirect_uri, old.redirect_uri) as listener:
        login = Login(
            issuer=authority.issuer,
            token_url=config.token_url or authority.endpoint("token"),
            revocation_url=authority.endpoint("revocation"),
            redirect_uri=listener.redirect_uri,
            resource="" if config.resource is False else config.resource or authority.resource,
            scope=_scope(config, authority, challenge, old),
        )
        endpoint = config.authorization_url or authority.endpoint("authorization")
        with in_time(server.connect_timeout, "the authorization server"):
            await _identify(login, old, config, authority, http)
        verifier = secrets.token_urlsafe(48)
        url = _authorization_url(config, endpoint, login, verifier, listener.state)
        with in_time(USER_WAIT, "the browser"):
            answer = await listener.receive(url, show_url)
    grant = {
        "grant_type": "authorization_code",
        "code": _code(answer, authority),
        "code_verifier": verifier,
        "redirect_uri": login.redirect_uri,
    }
    with in_time(server.connect_timeout, "the authorization server"):
        await grants.request_token(http, config, login, grant)
        await store.replace(login)


async def _authority(server: ServerConfig, http: httpx.AsyncClient, metadata_url: str) -> Authority:
    config = server.auth or AuthConfig()
    if config.authorization_url and config.token_url:
        return await named_authority(http, server.url, metadata_url, config)
    authority = await discover(http, server.url, metadata_url, config)
    if not (authority.is_guessed or authority.lists("code_challenge_methods_supported", "S256")):
        raise LoginFailed(
            f"{quoted(authority.issuer)} does not offer PKCE with S256, as MCP requires"
        )
    return authority


def _scope(config: AuthConfig, authority: Authority, challenge: Challenge, old: Login) -> str:
    """The scope to ask for. It includes what was granted before, so that nothing is lost."""
    earlier = old.scope if old.issuer == authority.issuer else ""
    first = config.scope or earlier or challenge.scope
    scope = union(first, earlier, old.wanted_scope if earlier or not config.scope else "")
    scope = scope or " ".join(authority.scopes)
    offline = scope and authority.lists("scopes_supported", "offline_access")
    return union(scope, "offline_access") if offline else scope


async def _identify(
    login: Login, old: Login, config: AuthConfig, authority: Authority, http: httpx.AsyncClient
) -> None:
    """Find a client id, in the specification's order of preference."""
    if config.client_id:
        login.client_id = config.client_id
        login.client_auth_method = grants.auth_method(config, authority) if authority.issuer else ""
    elif config.client_metadata_url and authority.metadata.get(
        "client_id_metadata_document_supported"
    ):
        login.client_id = config.client_metadata_url
    else:
        # Anew each time. A provider that has deleted a client tells only the browser.
        try:
            await _register(login, authority, http)
        except LoginFailed:
            is_same = (old.issuer, old.token_url) == (login.issuer, login.token_url)
            if not (old.client_id and is_same and old.redirect_uri == login.redirect_uri):
                raise
            login.client_id, login.client_secret = old.client_id, old.client_secret
            login.client_auth_method = old.client_auth_method


async def _register(login: Login, authority: Authority, http: httpx.AsyncClient) -> None:
    if not (url := authority.endpoint("registration")):
        raise LoginFailed(
            'the authorization server does not register clients. Give its "clientId" under "auth".'
        )
    supported = "token_endpoint_auth_methods_supported"
    method = next((one for one in _METHODS if authority.lists(supported, one)), "none")
    about_us = {
        "client_name": client_info.display_name(),
        "application_type": "native",
        "redirect_uris": [login.redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
        **({"scope": login.scope} if login.scope else {}),
    }
    status, body = await fetch(http, "POST", url, json=about_us)
    if status not in (200, 201) or not body.get("client_id"):
        said = complaint(status, body)
        if authority.is_guessed:
            raise LoginFailed(
                f"it publishes no OAuth metadata, and {quoted(url)} did not register us ({said}). "
                'If it takes a fixed token, give that in "headers". Otherwise give a "clientId" '
                'under "auth".'
            )
        raise LoginFailed(
            f"the authorization server refused to register us ({said}). "
            'Register a client with it, and give its "clientId" under "auth".'
        )
    login.client_id, login.client_secret = (
        str(body["client_id"]),
        str(body.get("client_secret") or ""),
    )
    method = str(body.get("token_endpoint_auth_method") or method)
    # Some providers issue a secret though the method is `none`, and then insist on it.
    if method == "none" and not authority.lists(supported, "client_secret_post"):
        method = (
            "client_secret_basic" if authority.lists(supported, "client_secret_basic") else method
        )
    login.client_auth_method = _METHODS.get(method, "basic")


def _authorization_url(
    config: AuthConfig, endpoint: str, login: Login, verifier: str, state: str
) -> str:
    if not endpoint:
        raise LoginFailed("the authorization server offers no login in a browser")
    digest = hashlib.sha256(verifier.encode()).digest()
    query = {
        **config.extra,
        "response_type": "code",
        "client_id": login.client_id,
        "redirect_uri": login.redirect_uri,
        "state": state,
        "code_challenge": base64.urlsafe_b64encode(digest).rstrip(b"=").decode(),
        "code_challenge_method": "S256",
        "resource": login.resource,
        "scope": login.scope,
        "audience": config.audience,
    }
    return str(httpx.URL(endpoint).copy_merge_params({k: v for k, v in query.items() if v}))


def _code(answer: dict[str, str], authority: Authority) -> str:
    """Take the authorization code. The issuer is checked first, so no forged error is shown."""
    promised = authority.metadata.get("authorization_response_iss_parameter_supported")
    if (
        authority.issuer
        and answer.get("iss", None if promised else authority.issuer) != authority.issuer
    ):
        raise LoginFailed(f"the answer did not come from {quoted(authority.issuer)}")
    if "code" not in answer:
        said = answer.get("error_description") or answer.get("error") or "no reason"
        raise grants.NoToken(
            f"the login was refused: {quoted(said)}", grants.remedy_for_parameters(answer)
        )
    return answer["code"]
