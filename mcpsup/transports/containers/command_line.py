"""Labelling the container of a `docker run`, and working out how to reach its engine.

A command is changed only where `docker` is sure to be the program that runs: at its start, behind
known wrappers, or after a `--`. In `server --allow docker run`, those words are just arguments.
"""

import hashlib
import itertools
import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import Struct, structs

from mcpsup.transports.containers import scripts
from mcpsup.transports.local.containers import RUNTIMES, SHELLS, program_name, take_options
from mcpsup.transports.local.environment import passes_by_default

# Programs that run the rest of their command line, and that the cleanup goes through as well. Each
# has its options that take a value, and the number of its own arguments.
_WRAPPERS: Final = {
    "env": ("-u -C --unset --chdir", 0),
    "sudo": ("-u -g -C -D -h -p -R -T -U --user --group --chdir", 0),
    "doas": ("-u -C", 0),
    "runuser": ("-u -g -G -w --user --group --supp-group --whitelist-environment", 0),
    "setpriv": ("--reuid --regid --ruid --rgid --euid --egid --groups --inh-caps --pdeathsig", 0),
    "gosu": ("", 1),
    "nice": ("-n --adjustment", 0),
    "nohup": ("", 0),
    "command": ("", 0),
    "stdbuf": ("-i -o -e", 0),
    "timeout": ("-k -s --kill-after --signal", 1),
    "ssh": ("-B -b -c -D -E -e -F -I -i -J -L -l -m -o -p -R -S -W -w", 1),
    "wsl": ("-d -u --distribution --user --cd --shell-type", 0),
    "cmd": ("", 0),
    "lima": ("", 0),
    "flatpak-spawn": ("", 0),
}

# Options that select the engine, and may also stand after `run`.
_PODMAN_OPTIONS: Final = (
    "cgroup-manager conmon connection db-backend events-backend identity imagestore module "
    "namespace network-cmd-path network-config-dir remote root runroot runtime runtime-flag ssh "
    "storage-driver storage-opt tmpdir transient-store url volumepath"
)
_NERDCTL_OPTIONS: Final = "address cgroup-manager data-root host namespace snapshotter"
_LATE_OPTIONS: Final = {
    "podman": _PODMAN_OPTIONS,
    "podman-remote": _PODMAN_OPTIONS,
    "nerdctl": _NERDCTL_OPTIONS,
}
# Those of docker-compose that docker has too.
_COMPOSE_OPTIONS: Final = "H c context host tls tlscacert tlscert tlskey tlsverify"


class Labelled(Struct, frozen=True):
    """A server's command with our labels in it, and what the cleanup needs to know of it."""

    command: list[str]
    engine: list[str]  # a command to which `ps` or `kill` can be added
    script: int | None  # the place in `engine` of a shell's script, which takes those words
    removes: bool  # it has --rm
    detaches: bool
    name: str | None
    cidfile: str | None
    # The label of all our containers that have had this name or cidfile. None without either.
    claim: str | None


class _Run(Struct):
    """One `run`. The numbers are places of its words."""

    engine: list[int]
    program: int
    verb: int = 0
    removes: bool = False
    detaches: bool = False
    unique: dict[str, tuple[int, str]] = {}  # --name and --cidfile, which only one can have

    def note(self, option: str, value: str, place: int) -> None:
        is_on = value.lower() not in ("false", "0")
        if option in ("name", "cidfile") and value:
            self.unique[option] = place, value
        elif option == "rm":
            self.removes = is_on
        elif option in ("d", "detach"):
            self.detaches = is_on


def label(command: Sequence[str], launch: str, suffix: str = "") -> Labelled | None:
    """Give the container the label `launch`, and add `suffix` to its name and cidfile.

    None if the command is not known to start a container.
    """
    words = list(command)
    place, wrappers = _skip_wrappers(words)
    if (script := _script_place(words, place)) is not None:
        inner = _label_script(words[script], launch, suffix)
        if inner is None:
            return None
        shell = [words[one] for one in (*wrappers, *range(place, script))]
        return structs.replace(
            inner,
            command=[*words[:script], *inner.command, *words[script + 1 :]],
            engine=[*shell, *inner.engine, *words[script + 1 :]],
            script=len(shell),
        )
    if (run := _parse(words)) is None:
        return None
    result = _describe(run, words, suffix)
    for place, _ in run.unique.values():
        words[place] += suffix
    words[run.verb + 1 : run.verb + 1] = _label_options(launch, result.claim)
    return structs.replace(result, command=words)


def _label_script(script: str, launch: str, suffix: str) -> Labelled | None:
    """The result's `command` and `engine` are one script each.

    Every `run` gets the label, but for one that detaches on purpose. The last is the server's.
    """
    setup: list[str] = []
    insertions: list[tuple[int, str]] = []
    result, removes = None, True
    for words in scripts.commands(script):
        if scripts.only_sets_up(words):
            setup += filter(None, [_repeated([word.text for word in words])])
        elif (run := _parse([word.value for word in words])) and not run.detaches:
            result = _describe(run, [word.text for word in words], suffix)
            engine = "\n".join([*setup, _without_lookups(result.engine)])
            removes &= run.removes
            result = structs.replace(result, engine=[engine], removes=removes)
            options = " ".join(_label_options(launch, result.claim))
            insertions.append((words[run.verb].end, " " + options))
            insertions += [(words[place].end, suffix) for place, _ in run.unique.values()]
    for end, text in sorted(insertions, reverse=True):
        script = script[:end] + text + script[end:]
    return result and structs.replace(result, command=[script])


def _repeated(words: list[str]) -> str:
    """A command that cannot end the shell, since it runs without the test that guarded it."""
    command = _without_lookups(words)
    if words[0] in (".", "source") and words[1:]:
        command = f"[ -e {words[1]} ] && {command}"
    return command and f"{command} || :"


def _without_lookups(words: list[str]) -> str:
    """A command, without any `TOKEN=$(op read …)`: the cleanup must not ask for a secret again."""

    def is_lookup(word: str) -> bool:
        runs_program = scripts.is_assignment(word) and ("$(" in word or "`" in word)
        return runs_program and not passes_by_default(word.partition("=")[0])

    kept = list(itertools.filterfalse(is_lookup, words))
    return "" if kept == ["export"] else " ".join(kept)


def _label_options(launch: str, claim: str | None) -> list[str]:
    return [word for one in (launch, claim) if one for word in ("--label", one)]


def _describe(run: _Run, words: list[str], suffix: str) -> Labelled:
    engine = [words[place] for place in run.engine]
    program = run.engine.index(run.program)
    engine[program] = re.sub(r"docker-compose(?=[^/\\]*$)", "docker", engine[program])
    name, cidfile = (
        run.unique[key][1] + suffix if key in run.unique else None for key in ("name", "cidfile")
    )
    digest = hashlib.sha256(ascii(name or cidfile).encode()).hexdigest()[:16]
    claim = f"mcpsup.claim={digest}" if run.unique else None
    return Labelled([], engine, None, run.removes, run.detaches, name, cidfile, claim)


def _skip_wrappers(words: list[str]) -> tuple[int, list[int]]:
    """The place of the program that runs in the end, and those of the words that lead to it."""
    place, kept = 0, list[int]()
    while place < len(words):
        name, start = program_name(words[place]), place
        if name in _WRAPPERS:
            place = _skip_wrapper(name, words, place + 1)
        elif scripts.is_assignment(words[place]):
            place += 1
        elif name not in (*RUNTIMES, *SHELLS) and "--" in words[place:]:
            # Such as `op run --`. It is not run again, since it might ask the user something.
            start = place = words.index("--", place) + 1
        else:
            break
        kept += range(start, place)
    return place, kept


def _skip_wrapper(name: str, words: list[str], place: int) -> int:
    with_values, arguments = _WRAPPERS[name]
    while place < len(words):
        if words[place].startswith("/" if name == "cmd" else "-"):
            place += words[place] in with_values.split()
        elif arguments:
            arguments -= 1
        else:
            break
        place += 1
    return place


def _script_place(words: list[str], place: int) -> int | None:
    """That of the script, if the program at `place` is a shell with one, or is one for ssh."""
    if place == len(words) - 1 and "ssh" in map(program_name, words[:place]):
        return place
    if place < len(words) and program_name(words[place]) in SHELLS:
        has_script = False
        for at in range(place + 1, len(words)):
            if words[at].startswith("-"):
                has_script |= re.fullmatch(r"-[a-z]*c[a-z]*", words[at]) is not None
            elif not re.fullmatch(r"-[a-z]*o", words[at - 1]):
                return at if has_script else None
    return None


def _parse(words: list[str]) -> _Run | None:
    place, wrappers = _skip_wrappers(words)
    if place >= len(words) or (runtime := program_name(words[place])) not in RUNTIMES:
        return None
    run, rest = _Run([*wrappers, place], place), deque(words[place + 1 :])
    late = _LATE_OPTIONS.get(runtime, "").split()
    for option, _, places in _options(rest, len(words)):
        if runtime != "docker-compose" or option in _COMPOSE_OPTIONS.split():
            run.engine += places
    if rest and rest[0] in ("container", "compose"):
        rest.popleft()
        between = _options(rest, len(words))
        run.engine += [one for option, _, places in between if option in late for one in places]
    if not rest or rest.popleft() != "run":
        return None
    run.verb = len(words) - len(rest) - 1
    for option, value, places in _options(rest, len(words)):
        run.engine += places if option in late else ()
        run.note(option, value, places.stop - 1)
    return run


def _options(rest: deque[str], total: int) -> Iterator[tuple[str, str, range]]:
    """Remove the leading options of a command's last words, and give each with its places."""
    start = total - len(rest)
    for option, value in take_options(rest):
        yield option, value, range(start, start := total - len(rest))
