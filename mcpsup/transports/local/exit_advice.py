"""The advice for a server that has exited, where its surroundings are the likely cause."""

import os

from mcpsup.config.model import ServerConfig
from mcpsup.platform import privacy
from mcpsup.transports.base import Failure
from mcpsup.transports.local import environment, own_node


def exit_advice(config: ServerConfig, failure: Failure) -> str:
    executable = failure.executable or config.command
    if blocked := privacy.advice_for_output(failure.stderr, config.cwd, executable):
        return blocked
    if not failure.stderr:  # an old Node says what it cannot do
        return ""
    return own_node.advice(config, executable, environment.for_server(config, os.environ))
