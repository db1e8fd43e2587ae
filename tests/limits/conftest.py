import pytest


@pytest.fixture(params=[0, 1], ids=["at", "past"])
def over(request):
    """How far past its limit a test goes. The limits are written out, as the docs have them."""
    return request.param
