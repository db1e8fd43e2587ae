"""The differences between two transcripts, in words."""

import collections
import difflib
import json

ABSENT = object()
WIDTH = 300


def describe(direct, through, route):
    """One paragraph for each difference, with the steps that have it. Empty if there is none."""
    steps = collections.defaultdict(list)
    for step in direct | through:
        for path, *values in _walk("", direct.get(step, ABSENT), through.get(step, ABSENT)):
            steps[path, *_show(*values)].append(step)
    return "\n".join(
        f"In {_name(names)}: {path.lstrip('.') or 'the step'}\n"
        f"    direct: {expected}\n"
        f"    {route + ':':7} {actual}"
        for (path, expected, actual), names in steps.items()
    )


def _walk(path, left, right):
    if isinstance(left, dict) and isinstance(right, dict):
        for key in left | right:
            yield from _walk(f"{path}.{key}", left.get(key, ABSENT), right.get(key, ABSENT))
    elif isinstance(left, list) and isinstance(right, list):
        yield from _walk_lists(path, left, right)
    elif left != right or isinstance(left, bool) != isinstance(right, bool):
        yield path, left, right


def _walk_lists(path, left, right):
    """Align the items by name, so that one missing tool is one difference."""
    matcher = difflib.SequenceMatcher(None, [*map(_label, left)], [*map(_label, right)], False)
    for kind, start, end, other_start, other_end in matcher.get_opcodes():
        ours, theirs = left[start:end], right[other_start:other_end]
        if kind == "equal":
            for one, other in zip(ours, theirs, strict=True):
                yield from _walk(f"{path}[{_label(one)}]", one, other)
        else:
            yield from ((f"{path}[{_label(one)}]", one, ABSENT) for one in ours)
            yield from ((f"{path}[{_label(one)}]", ABSENT, one) for one in theirs)


def _label(item):
    keys = ("method", "name", "uri", "type") if isinstance(item, dict) else ()
    return next((str(item[key]) for key in keys if key in item), "")


def _show(left, right):
    """Both values as JSON. Long ones are cut to the place where they begin to differ."""
    texts = ["(absent)" if one is ABSENT else json.dumps(one) for one in (left, right)]
    same = next((at for at, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), None)
    start = min(map(len, texts)) if same is None else same
    start = 0 if start < WIDTH // 2 else start - WIDTH // 4
    return [
        "…" * (start > 0) + text[start : start + WIDTH] + "…" * (len(text) > start + WIDTH)
        for text in texts
    ]


def _name(steps):
    steps = [*dict.fromkeys(steps)]
    more = f" and {len(steps) - 3} more" if len(steps) > 3 else ""
    return ", ".join(f'"{step}"' for step in steps[:3]) + more
