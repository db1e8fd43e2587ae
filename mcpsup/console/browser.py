"""Opening the console in a browser, whose command line other accounts can read."""

import contextlib
import html
import secrets
import webbrowser
from typing import Final

import trio

from mcpsup import storage
from mcpsup.platform import private_files

_KEPT_FOR: Final = 60  # seconds, which a browser may take to start


async def open_privately(address: str) -> None:
    """The browser is given an owner-only file that leads to the address, and so not the token.

    A failure is not reported, since the address has been printed.
    """
    path = storage.state_folder() / "console" / f"open-{secrets.token_hex(4)}.html"
    link = html.escape(address)
    page = (
        '<!doctype html><meta charset="utf-8"><meta name="referrer" content="no-referrer">'
        f'<meta http-equiv="refresh" content="0;url={link}"><title>mcpsup</title>'
        f'<a href="{link}">Open the mcpsup console</a>'
    )
    with contextlib.suppress(OSError, webbrowser.Error):
        try:
            private_files.replace(path, page.encode())
            await trio.to_thread.run_sync(webbrowser.open, path.as_uri(), abandon_on_cancel=True)
            await trio.sleep(_KEPT_FOR)
        finally:
            path.unlink(missing_ok=True)
