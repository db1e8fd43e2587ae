"""Keeping the reason why a host's mcpsup failed, since few hosts show its stderr."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import click
import trio

from mcpsup.errors import Error


class ServiceCommand(click.Command):
    """A command that a host runs. Whatever makes it fail is also written to its config's log."""

    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: Any,
    ) -> click.Context:
        written = list(args)  # which parsing empties
        with self._recording(written):
            context = super().make_context(info_name, args, parent, **extra)
            context.meta[__name__] = written
            return context

    def invoke(self, ctx: click.Context) -> Any:
        with self._recording(ctx.meta[__name__]):
            return super().invoke(ctx)

    @contextlib.contextmanager
    def _recording(self, arguments: Sequence[str]) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            if reason := _reason(error):
                from mcpsup.control import log_file

                with contextlib.suppress(OSError):  # it is on stderr too
                    message = f"mcpsup {self.name} failed: {reason}"
                    trio.run(log_file.record_failure, self._key(arguments), message)
            raise

    def _key(self, arguments: Sequence[str]) -> str:
        """That of the log. It is taken from the bare words, since they may not parse."""
        from mcpsup.cli.instances import key_for
        from mcpsup.control import sockets

        path = None
        for word, following in itertools.pairwise([*arguments, ""]):
            if word in ("-c", "--config"):
                path = following or None
            elif word.startswith(("-c", "--config=")):
                path = word.removeprefix("-c").removeprefix("--config=")
        with contextlib.suppress(OSError):  # the current folder has been deleted
            if self.name != "wrap":
                return key_for(path)
        return sockets.digest(ascii(arguments).encode())


def _reason(error: BaseException) -> str | None:
    """What to record, or None if the command has ended in good order."""
    if isinstance(error, SystemExit):
        return str(error.__cause__) if isinstance(error.__cause__, Error) else None
    if isinstance(error, click.ClickException):
        return error.format_message()
    if isinstance(error, click.exceptions.Exit | click.Abort):
        return None
    from mcpsup.transports.base import internal_failure

    failure = internal_failure(error)
    return f"{failure.cause}. {failure.remedy}"
