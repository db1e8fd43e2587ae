import httpx
import pytest

from mcpsup.console.service import open_console
from tests.support.processes import PATIENCE


@pytest.fixture
async def listening():
    """A client without the token, which it has as `token`, and as a header in `bearer`."""
    async with open_console("127.0.0.1", 0) as address:
        base, _, token = address.partition("/?token=")
        async with httpx.AsyncClient(base_url=base, verify=False, timeout=PATIENCE) as client:
            client.token, client.bearer = token, {"authorization": f"Bearer {token}"}
            yield client
