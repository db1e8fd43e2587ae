"""Deciding how a host reaches each of its servers after an install, so that no rule is loosened.

A server moves behind the host's one `serve` entry only if no rule depends on either name.
Otherwise it keeps its own entry under `wrap`, or stays as it is if even that would change a rule.
"""

import itertools
from collections.abc import Sequence
from typing import Final

import attrs

from mcpsup.importer.host_entries import why_not_wrappable
from mcpsup.importer.host_habits import only_in_host
from mcpsup.importer.installed_entries import Client
from mcpsup.importer.merge import Source
from mcpsup.importer.rules import Rule
from mcpsup.protocol.codec import Json

# All that an install writes in a `serve` entry. Any other key may be a rule, set since.
_USUAL_KEYS: Final = (
    *("type", "command", "args", "env", "environment", "timeout"),
    *("env_vars", "required", "startup_timeout_sec", "tool_timeout_sec"),
)
_NAMES_TO_TRY: Final = 5


@attrs.frozen
class Placement:
    """Where one file's servers go. Each is known by its name in that file."""

    entry_name: str  # of the `serve` entry
    moved: list[str]
    wrapped: dict[str, str]  # each with the reason
    left: dict[str, str]  # likewise

    def notes(self) -> list[str]:
        renamed = f"behind {self.entry_name}, tools are named SERVER__TOOL."
        return [
            *[renamed] * bool(self.moved),
            *(
                f"{name} keeps its own entry, under wrap: {why}."
                for name, why in self.wrapped.items()
            ),
            *(f"{name} stays as it is: {why}." for name, why in self.left.items()),
        ]


def place(source: Source, rules: Sequence[Rule], earlier: Sequence[Client]) -> Placement:
    """Decide where each server goes. `earlier` are the file's `serve` entries for this config."""
    entry_name, shared_rule = _entry_name(source, rules, earlier)
    launch_rule = next((rule for rule in rules if rule.by_launch), None)
    placement = Placement(entry_name, [], {}, {})
    for name in source.entries:
        if (server := source.movable.get(name)) is None:
            placement.left[name] = "it is disabled, or would not work the same under mcpsup"
            continue
        rule = next((one for one in rules if one.may_apply_to(name)), shared_rule)
        reason = (
            source.own_entry.get(name) or _rule_in_entry(source, name) or (rule and rule.reason)
        )
        if launch_rule:
            placement.left[name] = launch_rule.reason
        elif not reason:
            placement.moved.append(name)
        elif obstacle := why_not_wrappable(source.written[name], server, source.unknown_keys[name]):
            placement.left[name] = f"{reason}, and {obstacle}"
        else:
            placement.wrapped[name] = reason
    return placement


def _entry_name(
    source: Source, rules: Sequence[Rule], earlier: Sequence[Client]
) -> tuple[str, Rule | None]:
    """Choose the `serve` entry's name. If a rule applies to every candidate, also return it."""
    usable = [one.name for one in earlier if one.only and _has_no_rule(one.entry)]
    numbered = itertools.chain(["mcpsup"], (f"mcpsup-{number}" for number in itertools.count(2)))
    free = (name for name in numbered if name not in source.written)
    rule = None
    for name in [*usable, *itertools.islice(free, _NAMES_TO_TRY)]:
        if (rule := next((one for one in rules if one.may_apply_to(name)), None)) is None:
            break
    return name, rule


def _has_no_rule(entry: Json) -> bool:
    return all(
        key in _USUAL_KEYS or (key, value) == ("tools", ["*"]) for key, value in entry.items()
    )


def _rule_in_entry(source: Source, name: str) -> str | None:
    if reason := next(only_in_host(source.host, source.written[name]), None):
        return reason
    if unknown := source.unknown_keys[name]:
        return f'only {source.host.title} can apply its "{unknown[0]}"'
    if source.movable[name].sandbox and source.host.name == "vscode":
        return "VS Code's sandbox lets it reach more than mcpsup's would"
    if any("__" in one for one in source.movable[name].allow_tools or ()):
        return "its allow list could also be read as SERVER__TOOL names"
    return None
