"""Requests to the token endpoint."""

import base64
import contextlib
import re
import time
from typing import Any, Final
from urllib.parse import quote

import httpx

from mcpsup.addresses import shown
from mcpsup.auth.discovery import Authority, require_safe
from mcpsup.auth.store import Login
from mcpsup.auth.web import complaint, fetch
from mcpsup.config.model import AuthConfig
from mcpsup.errors import LoginFailed
from mcpsup.protocol.codec import Json
from mcpsup.text import printable

REFRESH_EARLY: Final = 60
_PASSING_ERRORS: Final = ("temporarily_unavailable", "server_error", "slow_down")
# The second is GitHub's.
_CLIENT_ERRORS: Final = ("invalid_client", "incorrect_client_credentials", "unauthorized_client")


class NoToken(LoginFailed):
    """The authorization server gave no token. `parts` has the cause, and any known remedy."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}. {remedy}" if remedy else cause)
        self.parts = cause, remedy


class GrantRefused(NoToken):
    """The authorization server said no, so asking again in the same way is of no use."""

    code = ""


def auth_method(config: AuthConfig, authority: Authority) -> str:
    supported = "token_endpoint_auth_methods_supported"
    takes_basic = (
        authority.lists(supported, "client_secret_basic") or supported not in authority.metadata
    )
    return config.client_auth_method or ("basic" if takes_basic else "body")


async def request_token(
    http: httpx.AsyncClient, config: AuthConfig, login: Login, grant: dict[str, str]
) -> None:
    """Put the tokens that `grant` earns into `login`."""
    resource = "" if config.resource is False else login.resource
    form = {"resource": resource, "audience": config.audience, **config.extra, **grant}
    options = _identified(config, login, form)
    status, body = await fetch(http, "POST", login.token_url, **options)
    token = body.get("access_token")
    if status == 200 and isinstance(token, str) and re.fullmatch(r"[\x21-\x7e]+", token):
        login.access_token = token
        login.refresh_token = str(body.get("refresh_token") or login.refresh_token)
        _set_expiry(login, body.get("expires_in"))
        return
    private = [grant.get(name) for name in ("password", "refresh_token", "code", "code_verifier")]
    basic = options["headers"].get("authorization", "").removeprefix("Basic ")
    said = complaint(status, body, [*private, basic, config.client_secret, login.client_secret])
    message = f"{printable(shown(login.token_url))} gave no token ({said})"
    remedy = _remedy(config, status, body)
    # A firewall's page has the same status, and says nothing of the grant.
    if status in (200, 400, 401) and body.get("error") not in (None, "", *_PASSING_ERRORS):
        refusal = GrantRefused(message, remedy)
        refusal.code = str(body.get("error"))
        raise refusal
    raise NoToken(message, remedy)


def _remedy(config: AuthConfig, status: int, body: Json) -> str:
    error = body.get("error")
    if error == "invalid_grant":
        return 'Check "username" and "password".' if config.flow == "password" else ""
    if config.client_id and (error in _CLIENT_ERRORS or status == 401):
        return 'Check the client secret ("clientSecret"), "clientId" and "clientAuthMethod".'
    return remedy_for_parameters(body)


def remedy_for_parameters(refusal: Json) -> str:
    """What to do if the authorization or the token endpoint objects to what was asked for."""
    error, description = refusal.get("error"), str(refusal.get("error_description")).lower()
    # A provider that does not know the parameter does not know its error code either.
    is_named = error == "invalid_request" and "resource" in description
    if is_named or error in ("invalid_target", "invalid_resource"):
        return 'If it takes no resource parameter, set "resource": false under "auth".'
    return 'Check "scope".' if error == "invalid_scope" else ""


async def revoke(
    http: httpx.AsyncClient, config: AuthConfig, login: Login, server_url: str
) -> None:
    """Ask that the tokens be made void. They are forgotten whatever the answer is."""
    if login.revocation_url and (token := login.refresh_token or login.access_token):
        options = _identified(config, login, {"token": token})
        with contextlib.suppress(LoginFailed):
            await fetch(http, "POST", require_safe(login.revocation_url, server_url), **options)


def _identified(config: AuthConfig, login: Login, form: dict[str, str]) -> dict[str, Any]:
    secret, headers = config.client_secret or login.client_secret, {}
    if secret and (config.client_auth_method or login.client_auth_method) == "basic":
        pair = f"{quote(login.client_id, safe='')}:{quote(secret, safe='')}"
        headers["authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    else:
        form = {**form, "client_id": login.client_id, "client_secret": secret}
    return {"data": {key: value for key, value in form.items() if value}, "headers": headers}


def _set_expiry(login: Login, expires_in: Any) -> None:
    try:
        lifetime = float(expires_in)
    except (TypeError, ValueError, OverflowError):
        login.refresh_at = login.expires_at = None
        return
    login.expires_at = time.time() + lifetime
    # A token that lives under a minute would otherwise be refreshed for every request.
    login.refresh_at = login.expires_at - (
        REFRESH_EARLY if lifetime > REFRESH_EARLY else lifetime / 2
    )
