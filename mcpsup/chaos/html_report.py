"""The report as one HTML page, with no script and nothing to fetch."""

import html
from collections.abc import Iterable, Iterator
from typing import Final

from mcpsup.chaos.faults import FAULTS
from mcpsup.protocol.codec import Json
from mcpsup.text import count, printable, seconds

_WIDTH: Final = 900
_LEFT: Final = 64
_BARS: Final = 80
_LANE: Final = 16

_STYLE: Final = """
:root { color-scheme: light dark; --good: #2a9d6f; --bad: #d1495b; --fault: #c77d0a; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1, h2, td:last-child { overflow-wrap: anywhere; }
table { border-collapse: collapse; margin: .5rem 0; }
th, td { text-align: left; padding: .2rem 1.2rem .2rem 0; border-bottom: 1px solid #8884; }
svg { width: 100%; min-width: 40rem; font-size: 12px; fill: currentColor; }
.wide { overflow-x: auto; } .wide td { white-space: nowrap; }
.good { color: var(--good); } .bad { color: var(--bad); } .fault { color: var(--fault); }
line { stroke: #8884; }
"""


def render(report: Json) -> str:
    verdict = (
        "Passed"
        if report["ok"]
        else f"Failed, with {count(report['violation_count'], 'violation')}"
    )
    colour = "good" if report["ok"] else "bad"
    facts = f"{count(report['calls'], 'call')} through {count(report['faults'], 'fault')}"
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>mcpsup chaos</title>',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        """<meta http-equiv="Content-Security-Policy" """
        """content="default-src 'none'; style-src 'unsafe-inline'">""",
        f"<style>{_STYLE}</style>",
        f'<h1>mcpsup chaos: <span class="{colour}">{verdict}</span></h1>',
        f"<p>{facts} in {seconds(report['duration'])}, with seed {report['seed']}.</p>",
    ]
    if report["violations"]:
        rows = ([one["rule"], one["server"] or "", one["message"]] for one in report["violations"])
        parts += ["<h2>Violations</h2>", _table(["Rule", "Server", "What happened"], rows)]
    parts += [f'<p class="fault">Note: {_safe(note)}</p>' for note in report["notes"]]
    parts.append(f'<div class="wide">{_table(*overview(report))}</div>')
    for name, server in report["servers"].items():
        rows = (
            [seconds(one["time"]), one["fault"], took(one["recovery"])]
            for one in server["timeline"]
        )
        parts += [
            f"<h2>{_safe(name)}</h2>",
            '<p>Calls <span class="good">■ answered</span> and <span class="bad">■ failed</span>, '
            'above each <span class="fault">■ fault</span> until its recovery.</p>',
            f'<div class="wide">{_chart(server, report["duration"])}</div>',
            "<details><summary>Each fault</summary>",
            _table(["At", "Fault", "Recovery"], rows),
            "</details>",
        ]
    return "\n".join([*parts, "</html>\n"])


def overview(report: Json) -> tuple[list[str], list[list[str]]]:
    titles = [
        "Server",
        "Calls",
        "Answered",
        "Faults",
        "Recovery p50",
        "p90",
        "p99",
        "max",
        "Failures",
    ]
    return titles, [
        [
            name,
            f"{server['calls']:,}",
            f"{server['availability']:.2%}",
            str(len(server["timeline"])),
            *map(took, server["recovery"].values()),
            ", ".join(f"{number:,} {kind}" for kind, number in server["failures"].items())
            or "none",
        ]
        for name, server in report["servers"].items()
    ]


def took(value: float | None) -> str:
    return "-" if value is None else seconds(value) if value >= 1 else f"{value * 1000:.0f} ms"


def _safe(text: str) -> str:
    return html.escape(printable(text))


def _table(titles: list[str], rows: Iterable[list[str]]) -> str:
    lines = ["".join(f"<th>{title}</th>" for title in titles)]
    lines += ["".join(f"<td>{_safe(cell)}</td>" for cell in row) for row in rows]
    return f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table>"


def _chart(server: Json, duration: float) -> str:
    bottom = _BARS + _LANE * (len(FAULTS) + 1)
    shapes = [*_traffic(server["traffic"]), *_faults(server["timeline"], duration)]
    for tick in range(6):
        x, anchor = _LEFT + _WIDTH * tick / 5, "end" if tick == 5 else "middle"
        shapes.append(f'<line x1="{x}" x2="{x}" y1="0" y2="{bottom}"/>')
        label = seconds(round(duration * tick / 5, 1))
        shapes.append(f'<text x="{x}" y="{bottom + 14}" text-anchor="{anchor}">{label}</text>')
    box = f"0 0 {_LEFT + _WIDTH} {bottom + 20}"
    return f'<svg viewBox="{box}" role="img" aria-label="Calls and faults">{"".join(shapes)}</svg>'


def _traffic(slices: list[list[int]]) -> Iterator[str]:
    most, width = max(1, *map(sum, slices)), _WIDTH / len(slices)
    yield f'<text y="12">{most:,}</text><text y="{_BARS}">calls</text>'
    for index, (good, bad) in enumerate(slices):
        x, below = _LEFT + index * width, _BARS * good / most
        if good:
            yield _box("good", x, _BARS - below, width - 1, below, f"{good:,} answered")
        if bad:
            height = max(3, _BARS * bad / most)
            yield _box(
                "bad", x, max(0, _BARS - below - height), width - 1, height, f"{bad:,} failed"
            )


def _faults(timeline: list[Json], duration: float) -> Iterator[str]:
    tops = {kind: _BARS + _LANE * lane + 10 for lane, kind in enumerate(FAULTS)}
    yield from (f'<text y="{top + 10}">{kind}</text>' for kind, top in tops.items())
    for one in timeline:
        is_back = one["recovery"] is not None
        length = one["recovery"] if is_back else duration - one["time"]
        x, width = _LEFT + _WIDTH * one["time"] / duration, max(2, _WIDTH * length / duration)
        title = f"{one['fault']}: {took(length) if is_back else 'no recovery'}"
        yield _box("fault" if is_back else "bad", x, tops[one["fault"]], width, _LANE - 4, title)


def _box(style: str, x: float, y: float, width: float, height: float, title: str) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect class="{style}" fill="currentColor" {place}><title>{title}</title></rect>'
