"""Other hosts' configs, read as they are."""

from typing import Final

DIALECTS: Final = (
    "native",
    "claude-desktop",
    "claude-code",
    "cursor",
    "vscode",
    "codex",
    "gemini",
    "windsurf",
    "cline",
    "roo",
    "zed",
    "opencode",
)
