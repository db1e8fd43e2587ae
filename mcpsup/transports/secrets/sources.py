"""Fetching one secret from its source, and explaining why that has failed."""

import json
from pathlib import Path

import attrs

from mcpsup import storage
from mcpsup.auth import fetched_secrets
from mcpsup.auth.masking import Masker
from mcpsup.config import exposed_files
from mcpsup.config.model import Secret
from mcpsup.errors import ConfigError
from mcpsup.platform import signals
from mcpsup.platform.guardian import Guardian
from mcpsup.text import printable, quoted, seconds
from mcpsup.transports.base import Failure, LaunchFailed
from mcpsup.transports.secrets import command, system_keyring

_TRY_IT = "Run the command in a terminal. It must print only the secret, without asking there."


async def fetch(guardian: Guardian, secret: Secret) -> str | Failure:
    """It has no deadline."""
    try:
        return await (_from_keyring if secret.keyring else _from_command)(guardian, secret)
    except LaunchFailed as error:
        return _about(secret, error.failure)


def too_slow(secret: Secret, limit: float) -> Failure:
    source = "the keyring" if secret.keyring else quoted(secret.command[0])
    advice = system_keyring.STUCK if secret.keyring else _TRY_IT
    failure = Failure(
        cause=f"{source} gave no answer within {seconds(limit)}",
        remedy=f'{advice} If it is only slow, raise "connectTimeout".',
    )
    return _about(secret, failure)


def as_text(data: bytes) -> str:
    """What a program has printed, without the line break. Raises ValueError with what is wrong."""
    if len(data) > command.MAX_OUTPUT:
        raise ValueError("more than 64 KiB")
    try:  # PowerShell writes a byte order mark, and may write UTF-16
        has_mark = data.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"))
        text = data.decode(json.detect_encoding(data) if has_mark else "utf-8")
    except UnicodeDecodeError:
        raise ValueError("text that is not UTF-8") from None
    if "\0" in text:
        raise ValueError("a NUL character")
    if not text.strip():
        raise ValueError("nothing")
    return text.rstrip("\r\n")


def _about(secret: Secret, failure: Failure) -> Failure:
    cause = f"the secret {quoted(secret.name)} cannot be fetched: {failure.cause}"
    return attrs.evolve(failure, cause=cause)


async def _from_keyring(guardian: Guardian, secret: Secret) -> str:
    assert secret.keyring is not None
    value = await system_keyring.ask(guardian, "get", secret.keyring)
    if value and "\0" not in value:
        return value
    config = ["-c", str(secret.file)] if secret.file else []
    remedy = printable(f"Run: {storage.command('secret', 'set', *config, secret.name)}")
    if secret.file is None and secret.keyring != ("mcpsup", secret.name):
        remedy = 'Store it, as with "keyring set SERVICE USERNAME".'
    service, username = map(quoted, secret.keyring)
    cause = f"the keyring has no usable entry for the service {service} and the user {username}"
    raise LaunchFailed(Failure(cause=cause, remedy=remedy))


async def _from_command(guardian: Guardian, secret: Secret) -> str:
    try:
        exposed_files.check(Path(secret.folder, word) for word in secret.command)
    except ConfigError as error:
        raise LaunchFailed(Failure(cause=printable(str(error)))) from None
    outcome = await command.run(
        guardian, secret.command, folder=secret.folder, variables=secret.variables
    )
    status, program = outcome.status, quoted(secret.command[0])
    if not status or len(outcome.stdout) > command.MAX_OUTPUT:
        try:
            return as_text(outcome.stdout)
        except ValueError as error:
            # Its stderr is not shown, since that may be where the secret went.
            cause = f"{program} printed {error} on stdout"
            raise LaunchFailed(Failure(cause=cause, remedy=_TRY_IT)) from None
    # Its arguments are not shown, nor its stdout, which a traced script repeats on stderr.
    mask = Masker([outcome.stdout[:4096].decode(errors="replace"), *fetched_secrets.every()])
    end = f"was killed by {signals.name(-status)}" if status < 0 else f"exited with status {status}"
    cause, stderr = f"{program} {end}", tuple(map(mask, outcome.stderr))
    raise LaunchFailed(Failure(cause=cause, remedy=_TRY_IT, stderr=stderr))
