"""Which HTTP statuses prove that a request was refused before any work was done.

Few do. Gateways and frameworks also give these once the server has run a call:

    any 5xx         the backend died or was too slow; Varnish adds Retry-After to its 503
    301, 302, 303   a result page, or a load balancer's error page
    307, 308        the same, where a framework redirects with these by default
    400, 404, 409   and others, for an exception in the handler
    402             a payment that is settled after the work
    403             a firewall that inspects the answer
    404, 405        an error page that is missing, or is a static file
    406, 413        an answer that cannot be encoded, or is too large
    408, 499        a timeout around the handler
"""

import contextlib
import email.utils
import time
from typing import Final

import httpx

# Each is about the request's credentials, form or rate, which are checked before it is handled.
_REFUSALS: Final = frozenset({401, 407, 411, 414, 415, 417, 421, 425, 426, 429, 431})
_MIN_PAUSE: Final = 0.1


def proves_refusal(status: int, headers: httpx.Headers) -> bool:
    return status in _REFUSALS or wants_other_token(status, headers)


def is_temporary(status: int) -> bool:
    """Whether a GET for a stream may work next time. A 409 says that the old one is still held."""
    return status >= 500 or status in (408, 409, 425)


def wants_other_token(status: int, headers: httpx.Headers) -> bool:
    if status == 403:
        return "insufficient_scope" in headers.get("www-authenticate", "")
    return status == 401


def retry_after(status: int, headers: httpx.Headers, otherwise: float) -> float:
    """How long the server wants us to wait before the next attempt; 0 if it does not say so."""
    if status not in (429, 503):
        return 0
    stated = headers.get("retry-after", "").strip()
    if status == 503 and not stated:
        return 0
    with contextlib.suppress(ValueError):
        return max(_MIN_PAUSE, float(stated))
    with contextlib.suppress(ValueError):
        return max(_MIN_PAUSE, email.utils.parsedate_to_datetime(stated).timestamp() - time.time())
    return otherwise
