"""The report as one HTML page in the console's look, with no script and nothing to fetch."""

import base64
import hashlib
import html
from collections.abc import Container, Iterable, Iterator
from importlib import resources
from typing import Final

from mcpsup.chaos import chart, text_report
from mcpsup.chaos.recoveries import PARTS
from mcpsup.chaos.text_report import took
from mcpsup.protocol.codec import Json
from mcpsup.text import count, printable, seconds

_SHOWN: Final = 200  # writes of one finding

_STYLE: Final = """
main { max-width: 66rem; margin: 0 auto; padding: 1.5rem 1rem; }
h1 .badge, h2 .badge { vertical-align: 0.1em; }
h2, p, .prose td:last-child { overflow-wrap: anywhere; }
p { margin: 0.5rem 0; }
header { margin-bottom: 1rem; }
summary { margin-top: 0.5rem; color: var(--accent); cursor: pointer; }
tr:last-child td { border-bottom: 0; }
svg { display: block; width: 100%; min-width: 44rem; font-size: 12px; fill: var(--muted); }
line { stroke: var(--line); }
.problem { border-left: 4px solid var(--bad); }
.note { border-left: 4px solid var(--warn); padding-block: 0.4rem; }
.wide { overflow-x: auto; }
.wide th, .wide td, .legend span { white-space: nowrap; }
.wide td:first-child { max-width: 16rem; overflow: hidden; text-overflow: ellipsis; }
.legend { display: flex; flex-wrap: wrap; gap: 0 1rem; font-size: 0.85em; }
.verifying { color: var(--sunken); }
.detection { color: var(--muted); }
.backoff { color: light-dark(#9340bf, #d9a0f5); }
.start { color: var(--accent); }
"""

_LEGEND: Final = {
    "good": "succeeded",
    "warn": "answered with an error",
    "bad": "unanswered, lost or not recovered",
    "detection": "fault and its detection",
    "backoff": "mcpsup's backoff",
    "start": "the server's start",
}


def render(report: Json) -> str:
    style = (resources.files("mcpsup.observe") / "theme.css").read_text("utf-8") + _STYLE
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    verdict, colour = ("Passed", "good") if report["ok"] else ("Failed", "bad")
    facts = f"{count(report['calls'], 'call')} through {count(report['faults'], 'fault')}"
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>mcpsup chaos: {verdict}</title><style>{style}</style><main>",
        f"<header><h1>mcpsup chaos {_badge(colour, verdict)}</h1>",
        f'<p class="muted">{facts} in {seconds(report["duration"])}, with seed {report["seed"]}: '
        f"{count(report['violation_count'], 'violation')}.</p></header>",
        *_problems(report),
    ]
    for title, (titles, rows) in text_report.tables(report).items():
        if rows:
            parts.append(_card("", title, _table(titles, rows, numbers=range(1, len(titles)))))
    parts += [_server(name, report) for name in report["servers"]]
    return "\n".join([*parts, "</main></html>\n"])


def _problems(report: Json) -> Iterator[str]:
    for name, server in report["servers"].items():
        if down := server["down"]:
            stderr = "\n".join(map(_safe, down["stderr"]))
            body = f"<pre>{stderr}</pre>" if stderr else '<p class="muted">Nothing on stderr.</p>'
            body = f"<p>{_safe(down['cause'])}</p>{body}{_remedy(down['remedy'])}"
            yield _card("problem", f"{_safe(name)} {_badge('bad', 'stayed down')}", body)
    yield from map(_finding, report["findings"])
    if others := text_report.other_violations(report):
        rows = ([one["rule"], one["server"] or "mcpsup", one["message"]] for one in others)
        table = _table(["Rule", "Server", "What happened"], rows, style="prose")
        yield _card("problem", "Violations", table)
    for note in report["notes"]:
        yield f'<div class="card note"><p>{_badge("warn", "note")} {_safe(note)}</p></div>'


def _finding(finding: Json) -> str:
    writes, message = finding["writes"], finding["message"]
    body = f"<p>{_safe(message[0].upper() + message[1:])}</p>{_remedy(finding['remedy'])}"
    if writes:
        rows = (
            [
                seconds(one["time"]),
                one["marker"],
                one["tool"],
                text_report.circumstances(one, finding),
            ]
            for one in writes[:_SHOWN]
        )
        which = "Each write" if len(writes) <= _SHOWN else f"The first {_SHOWN} writes"
        body += _details(which, _table(["At", "Marker", "Tool", "What happened"], rows))
    label = f"{len(writes):,} {finding['kind']}" if writes else "not verified"
    return _card("problem", f"{_safe(finding['server'])} {_badge('bad', label)}", body)


def _server(name: str, report: Json) -> str:
    server = report["servers"][name]
    findings = [one for one in report["findings"] if one["server"] == name]
    keys = (f'<span><b class="{style}">■</b> {text}</span>' for style, text in _LEGEND.items())
    rows = (
        [seconds(one["time"]), one["fault"], *(took(one[key]) for key in ("recovery", *PARTS))]
        for one in server["timeline"]
    )
    drawing = chart.draw(server, findings, report["duration"], report["verify_time"])
    titles = ["At", "Fault", "Recovery", *map(str.capitalize, PARTS)]
    body = (
        f'<div class="wide">{drawing}</div>'
        f'<p class="legend muted">{"".join(keys)}</p>'
        + _details("Each fault", _table(titles, rows, numbers=range(2, len(titles))))
    )
    return _card("", _safe(name), body)


def _safe(text: str) -> str:
    return html.escape(printable(text))


def _badge(colour: str, text: str) -> str:
    return f'<span class="badge {colour}">{_safe(text)}</span>'


def _remedy(text: str) -> str:
    return f"<p><b>Try this:</b> {_safe(text)}</p>" if text else ""


def _card(style: str, title: str, body: str) -> str:
    return f'<section class="card {style}"><h2>{title}</h2>{body}</section>'


def _details(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>{body}</details>"


def _table(
    titles: list[str], rows: Iterable[list[str]], numbers: Container[int] = (), style: str = "wide"
) -> str:
    def line(tag: str, cells: list[str]) -> str:
        starts = (f'{tag} class="number"' if n in numbers else tag for n in range(len(cells)))
        pairs = zip(starts, cells, strict=True)
        return f"<tr>{''.join(f'<{start}>{_safe(cell)}</{tag}>' for start, cell in pairs)}</tr>"

    body = line("th", titles) + "".join(line("td", row) for row in rows)
    return f'<div class="{style}"><table>{body}</table></div>'
