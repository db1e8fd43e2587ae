"""A bad certificate gets the same remedy, whether OpenSSL or macOS has checked it."""

import pytest

from mcpsup.transports.remote.tls import remedy_for


@pytest.mark.parametrize(
    ("of_openssl", "of_macos", "remedy"),
    [
        ("Hostname mismatch, certificate is not valid", "name does not match", "another name"),
        ("certificate has expired", "is expired", "out of date"),
        ("self-signed certificate", "is not trusted", "private CA"),
    ],
)
def test_the_remedy_fits_the_fault(of_openssl, of_macos, remedy):
    assert remedy in remedy_for(of_openssl)
    assert remedy in remedy_for(f"\u201cmcp.test\u201d certificate {of_macos}")
