"""What was added, removed and changed between two states of one server's lists."""

from collections.abc import Mapping

from msgspec import Struct, field

from mcpsup.protocol.revisions import Kind

# By the server's own name or URI: anything that is equal as long as a client sees no change.
Snapshot = Mapping[Kind, Mapping[str, object]]


class Difference(Struct):
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)


def between(before: Snapshot, after: Snapshot, capability: str) -> Difference:
    """Resources and their templates are one capability."""
    found = Difference()
    for kind in {**before, **after}:
        old, new = before.get(kind, {}), after.get(kind, {})
        if kind.capability == capability and old is not new:
            found.added += (key for key in new if key not in old)
            found.removed += (key for key in old if key not in new)
            found.changed += (key for key in new if key in old and new[key] != old[key])
    return found
