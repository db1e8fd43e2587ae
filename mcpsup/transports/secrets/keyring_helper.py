"""A script that does one thing with the system keyring: a line of JSON in, and one out.

It is a process of its own because a keyring can wait on a dialog for ever, and a thread cannot be
ended. It imports nothing of mcpsup's, and the value never appears in a command line.
"""

import contextlib
import json
import sys


def perform(request: dict[str, str]) -> dict[str, str | None]:
    try:
        import keyring
        from keyring import errors
    except ImportError:
        return {"error": "not_installed"}
    entry = request["service"], request["username"]
    try:
        backend = keyring.get_keyring()
        # The null backend, which `keyring --disable` chooses, would drop a value without a word.
        if type(backend).__module__ in ("keyring.backends.fail", "keyring.backends.null"):
            return {"error": "no_keyring"}
        if request["action"] == "set":
            backend.set_password(*entry, request["value"])
            return {}
        value = backend.get_password(*entry)
        if request["action"] == "delete" and value is not None:
            backend.delete_password(*entry)
            return {"value": ""}
        return {"value": value}
    except errors.NoKeyringError:
        return {"error": "no_keyring"}
    except errors.KeyringLocked:
        return {"error": "locked"}
    except Exception as error:  # each backend has its own
        return {"error": "other", "detail": f"{type(error).__name__}: {error}"}


if __name__ == "__main__":
    asked = json.loads(sys.stdin.buffer.readline())
    with contextlib.redirect_stdout(sys.stderr):  # a backend may print
        answer = perform(asked)
    sys.stdout.buffer.write(json.dumps(answer, ensure_ascii=False).encode(errors="replace"))
