"""One server's run as an SVG chart: its calls, over a lane for each kind of fault.

Only numbers and our own words go into it, so nothing here needs escaping.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Final

from mcpsup.chaos.faults import FAULTS
from mcpsup.chaos.recoveries import PARTS
from mcpsup.chaos.text_report import took
from mcpsup.protocol.codec import Json
from mcpsup.text import seconds

_WIDTH: Final = 900
_LEFT: Final = 70
_BARS: Final = 80
_LANE: Final = 18


def draw(server: Json, findings: list[Json], duration: float, verify_time: float | None) -> str:
    used = {one["fault"] for one in server["timeline"]}
    lanes = [*dict.fromkeys(one["kind"] for one in findings if one["writes"])]
    lanes += [kind for kind in FAULTS if kind in used]
    tops = {kind: _BARS + _LANE * lane + 10 for lane, kind in enumerate(lanes)}
    bottom = _BARS + _LANE * len(lanes) + 10
    shapes = [f'<text y="{top + 11}">{kind}</text>' for kind, top in tops.items()]
    if verify_time is not None:
        left = _WIDTH * verify_time / duration
        shapes.append(_box("verifying", left, 0, _WIDTH - left, bottom, "verifying"))
        shapes.append(f'<text x="{_LEFT + _WIDTH - 4}" y="14" text-anchor="end">verifying</text>')
    for tick in range(6):
        x, anchor = _LEFT + _WIDTH * tick / 5, "end" if tick == 5 else "middle"
        shapes.append(f'<line x1="{x}" x2="{x}" y1="0" y2="{bottom}"/>')
        label = seconds(round(duration * tick / 5, 1))
        shapes.append(f'<text x="{x}" y="{bottom + 14}" text-anchor="{anchor}">{label}</text>')
    shapes += _traffic(server["traffic"], server["error_traffic"])
    shapes += _writes(findings, len(server["traffic"]), duration, tops)
    for one in server["timeline"]:
        shapes += _fault(one, duration, tops[one["fault"]])
    box = f"0 0 {_LEFT + _WIDTH} {bottom + 20}"
    return f'<svg viewBox="{box}" role="img" aria-label="Calls and faults">{"".join(shapes)}</svg>'


def _traffic(slices: list[list[int]], errors: list[int]) -> Iterator[str]:
    most, width = max(1, *map(sum, slices)), _WIDTH / len(slices)
    yield f'<text y="12">{most:,}</text><text y="{_BARS}">calls</text>'
    for index, ((answered, failed), wrong) in enumerate(zip(slices, errors, strict=True)):
        top = float(_BARS)
        for style, number, what in (
            ("good", answered - wrong, "succeeded"),
            ("warn", wrong, "answered with an error"),
            ("bad", failed, "unanswered"),
        ):
            if number:
                height = max(3, _BARS * number / most)
                top = max(0, top - height)
                yield _box(style, index * width, top, width - 1, height, f"{number:,} {what}")


def _writes(
    findings: list[Json], slices: int, duration: float, tops: dict[str, int]
) -> Iterator[str]:
    width = _WIDTH / slices
    places = Counter(
        (finding["kind"], min(int(slices * one["time"] / duration), slices - 1))
        for finding in findings
        for one in finding["writes"]
    )
    for (kind, index), number in places.items():
        yield _box("bad", index * width, tops[kind], width - 1, _LANE - 4, f"{number:,} {kind}")


def _fault(one: Json, duration: float, top: int) -> Iterator[str]:
    scale, is_back = _WIDTH / duration, one["recovery"] is not None
    x, length = scale * one["time"], one["recovery"] if is_back else duration - one["time"]
    title = f"{one['fault']}: {took(length) if is_back else 'no recovery'}"
    yield _box("muted" if is_back else "bad", x, top, max(2, scale * length), _LANE - 4, title)
    for part in PARTS if one["start"] is not None else ():
        title = f"{one['fault']}: {part} {took(one[part])}, of {took(length)}"
        yield _box(part, x, top, scale * one[part], _LANE - 4, title)
        x += scale * one[part]


def _box(style: str, x: float, y: float, width: float, height: float, title: str) -> str:
    place = f'x="{_LEFT + x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect class="{style}" fill="currentColor" {place}><title>{title}</title></rect>'
