"""Finding a host's rules, and telling which servers each may apply to.

Behind mcpsup's entry a server and its tools have other names, so a rule that knows them by name
stops matching, and a rule for that entry starts to. This module does not work out what a rule
decides, only whether a name matters to it. It errs towards yes, which costs only that the server
keeps its own entry.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final

import attrs

from mcpsup.config.dialects.hosts import Host, dig
from mcpsup.config.dialects.permissions import remainders
from mcpsup.config.files import KeyPath, parse_document, read_text, user_path, without_comments
from mcpsup.errors import ConfigError
from mcpsup.importer.rule_files import opaque_file, rule_files
from mcpsup.protocol.codec import as_object

# Settings under a key like this are read as rules, except what belongs to a built-in tool.
_RULE_KEY: Final = re.compile(r"(?i)permission|tools|tool_|mcp|servers")
_SKIPPED_KEY: Final = re.compile(
    r"bash|read|edit|list|glob|grep|task|skill|webfetch|external_directory|resource|pattern"
    r"|commandIdentifiers|additionalDirectories|chat\.tools\.(terminal|edits|urls)\..*|cached.*"
)
_SERVER_TABLE: Final = re.compile(r"(?i)mcp|(mcp[._]?|context_)?servers")
_LAUNCH_KEYS: Final = frozenset(("command", "url", "httpUrl", "serverUrl", "transport"))
# The hosts in which a rule may name a tool without its server, and the keys of such rules.
_BARE_NAMES: Final = {
    "gemini": re.compile(r"\w+Tools|tools/(exclude|allowed|core|confirmationRequired)"),
    "vscode": re.compile(r"chat\.tools\.\w*[aA]utoApprov\w+"),
}
_SHELL_TOOLS: Final = ("run_shell_command", "ShellTool")
_BUILT_IN: Final = re.compile(
    r"\^?(Bash|PowerShell|(Multi|Notebook)?Edit|Write|Read|Glob|Grep|Task|Agent|Skill|TodoWrite"
    r"|WebFetch|WebSearch|ExitPlanMode|AskUserQuestion|apply_patch|run_shell_command)\$?"
)
# These match every server's tools under any name.
_EVERY_TOOL: Final = ("*", "**", "*:*")
_EVERY_MCP_TOOL: Final = ("mcp_*", "mcp__*", "mcp_*_*", "mcp__*__*")
# The hosts that can allow or deny a server by its command, and the files that may do so.
_LAUNCH_RULE_HOSTS: Final = ("claude-code", "codex", "copilot")
_LAUNCH_RULE_FILE: Final = re.compile(r"(settings(\.d/)?|managed|requirements|\.plist)[^/]*$")
_RULE_VARIABLES: Final = {"OPENCODE_PERMISSION": ("permission",), "OPENCODE_CONFIG_CONTENT": ()}


@attrs.frozen
class Rule:
    """A name that a host's settings depend on."""

    reason: str  # for the user, with the file that it is in
    pattern: str | None = None  # a server's name, or a pattern of tools; None may mean any server
    by_launch: bool = False  # it may know a server by its command or URL, which `wrap` changes

    def may_apply_to(self, server: str) -> bool:
        if self.pattern is None:
            return True
        pattern, name = _folded(self.pattern), _folded(server)
        stems = [name, f"user_{name}", *[f"mcp_{name}"] * (self.pattern not in _EVERY_MCP_TOOL)]
        return any(pattern == stem or remainders(pattern, _folded(f"{stem}_")) for stem in stems)


def _folded(name: str) -> str:
    """One spelling for mcp__S__T, mcp_S_T and mcp:S:T, and one for S_T, S/T and S:T."""
    return re.sub(r"[^a-z0-9*]+", "_", name.strip().lower().replace("?", "*"))


def find_rules(config: Path, host: Host, place: KeyPath) -> list[Rule]:
    """Every rule of `host` that may concern a server at that place in `config`."""
    rules, files = [], rule_files(config, host)
    if opaque := opaque_file(config, host):
        rules.append(Rule(f"{host.title} may keep rules where mcpsup cannot read them: {opaque}"))
    for path in files:  # which grows
        try:
            data = _read(path)
        except ConfigError as error:
            is_settings = host.name in _LAUNCH_RULE_HOSTS and _LAUNCH_RULE_FILE.search(str(path))
            reason = f"a file that may hold rules cannot be read. {str(error).rstrip('.')}"
            rules.append(Rule(reason, by_launch=bool(is_settings)))
            continue
        files += [one for one in _policy_files(data) if one not in files]
        is_own = os.path.realpath(path) == os.path.realpath(config)
        if is_own and place[:1] == ("projects",):  # no other project's settings apply in this one
            data = {**data, "projects": {place[1]: dig(data, place[:2])}}
        elif not is_own and path.name.endswith("mcp.json") and not host.place_in(data):
            data = {"mcpServers": data}
        rules += _in_settings(data, str(path), host, place if is_own else None)
    for variable, within in _RULE_VARIABLES.items() if host.name == "opencode" else ():
        try:
            data = json.loads(os.environ.get(variable) or "{}")
        except ValueError:
            rules.append(Rule(f"{variable} may hold rules, and is not JSON"))
        else:
            rules += _in_settings(dict.fromkeys(within, data) or data, variable, host, None)
    return list(dict.fromkeys(rules))


def _read(path: Path) -> Any:
    if not path.is_file() or path.suffix in (".js", ".ts", ".plist"):
        raise ConfigError(f"{path}: is not JSON, TOML or YAML")
    text = read_text(path)
    if path.suffix == ".md":
        header = re.match(r"\s*---.*\n((?s:.*?))^---", text, re.MULTILINE)
        return _yaml_words(header[1] if header else "")
    if path.suffix == ".yaml" or path.name == ".roomodes":
        return _yaml_words(text)
    return parse_document(path, text).data if without_comments(text).strip() else {}


def _yaml_words(text: str) -> dict[str, Any]:
    """YAML as nested objects whose keys are its keys and its words. That is all a search needs."""
    top: dict[str, Any] = {}
    stack = [(-1, top)]
    for line in filter(str.strip, text.splitlines()):
        depth = len(line) - len(rest := line.lstrip(" \t-"))
        while stack[-1][0] >= depth:
            stack.pop()
        table = stack[-1][1]
        if found := re.match(r"""["']?([^"':]+)["']?\s*:(?:\s|$)""", rest):
            stack.append((depth, table := table.setdefault(found[1], {})))
            rest = rest[found.end() :]
        for word in re.findall(r"[^\s,\"'\[\]{}]+", re.sub(r"\(.*?\)", "", rest)):
            table.setdefault(word.rstrip(":"), {})
    return top


def _policy_files(settings: Any) -> Iterator[Path]:
    """The further policy files that Gemini's settings name, directly or by their folder."""
    for key in ("policyPaths", "adminPolicyPaths"):
        for path in map(user_path, _texts(dig(settings, (key,)))):
            yield from sorted(path.glob("*.toml")) if os.path.isdir(path) else [path]


def _in_settings(data: Any, where: str, host: Host, own_servers: KeyPath | None) -> Iterator[Rule]:
    named = f"a rule in {where} may depend on its name"
    bare = _BARE_NAMES.get(host.name)
    is_rule_file = re.search(r"mcp-(disabled|server-enablement)|/permissions[^/]*$", where)
    for path, text in _walk(data, (), own_servers):
        if text in ("serverCommand", "serverUrl", "identity") and _is_server_list(path):
            yield Rule(f"{where} allows or denies servers by command or URL", by_launch=True)
        if text in _EVERY_TOOL or not (is_rule_file or any(map(_RULE_KEY.search, path))):
            continue
        name, _, inner = text.partition("(")
        is_bare = bare and bare.fullmatch("/".join(path)) and not _names_its_owner(name)
        yield Rule(named, None if is_bare else inner.rstrip(")") if name == "Mcp" else name)
    for policy in _objects(dig(data, ("rule",))) + _objects(dig(data, ("safety_checker",))):
        yield from (Rule(named, one) for one in _policy_patterns(policy))
    for pattern in _hook_patterns(dig(data, ("hooks",))):
        yield Rule(f"a hook in {where} may depend on its name", pattern)
    if host.name == "opencode" and (dig(data, ("plugin",)) or dig(data, ("plugins",))):
        yield Rule(f"a plugin in {where} may depend on its name")


def _walk(value: Any, path: KeyPath, own_servers: KeyPath | None) -> Iterator[tuple[KeyPath, str]]:
    """Every key and string that may be a rule, each with the keys that lead to it."""
    if isinstance(value, str):
        yield path, value
    for one in value if isinstance(value, list) else ():
        yield from _walk(one, path, own_servers)
    for key, one in as_object(value).items() if path != own_servers else ():
        if (*path, key) != own_servers:
            yield path, key
        is_listed = bool(path and _SERVER_TABLE.fullmatch(path[-1]))
        is_entry = is_listed and not _LAUNCH_KEYS.isdisjoint(as_object(one))
        is_name = is_listed or path[-1:] in (("agent",), ("agents",), ("mode",), ("profiles",))
        if not is_entry and (is_name or not _SKIPPED_KEY.fullmatch(key)):
            yield from _walk(one, (*path, key), own_servers)


def _is_server_list(path: KeyPath) -> bool:
    return not {"allowedMcpServers", "deniedMcpServers", "mcp_servers"}.isdisjoint(path)


def _names_its_owner(tool: str) -> bool:
    return tool.startswith("mcp_") or "/" in tool or tool in _SHELL_TOOLS


def _policy_patterns(policy: Mapping[str, Any]) -> Iterator[str | None]:
    """The name patterns of one rule in a Gemini policy file."""
    server = policy.get("mcpName")
    if server not in (None, "", "*"):
        yield f"mcp_{server}_*"
        return
    for tool in _texts(policy.get("toolName")):
        if tool not in (*_EVERY_TOOL, *_SHELL_TOOLS):
            yield tool if tool.startswith("mcp_") and not server else None


def _hook_patterns(hooks: Any) -> Iterator[str | None]:
    """The patterns that hooks match. A hook is told the tool's name, so it may act as a rule."""
    for event, groups in as_object(hooks).items():
        if re.search(r"(?i)tool|mcp|permission", event):
            for group in _objects(groups):
                yield from _matcher_patterns(str(group.get("matcher") or ""))


def _matcher_patterns(matcher: str) -> Iterator[str | None]:
    """The patterns of a hook's regular expression. Only its literal start is understood."""
    while (simpler := re.sub(r"\([^()]*\)", ".", matcher)) != matcher:
        matcher = simpler
    for choice in map(str.strip, re.split(r"[|,]", matcher)):
        if start := re.match(r"\^?(mcp_+[^\W_][\w-]*)(?![*?{])", choice):
            yield f"{start[1]}*"
        elif not _BUILT_IN.fullmatch(choice):
            yield None


def _texts(value: Any) -> list[str]:
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)]


def _objects(value: Any) -> list[Mapping[str, Any]]:
    listed = value if isinstance(value, list) else [value]
    return [one for one in listed if isinstance(one, Mapping)]
