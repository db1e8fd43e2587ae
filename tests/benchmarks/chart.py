"""The figures that have peers, as one SVG."""

from html import escape

WIDTH, LABELS, BARS, ROW = 400, 120, 190, 18


def draw(figures):
    panels, bottoms = [], [0, 0]
    for figure in figures:
        column = bottoms.index(min(bottoms))
        place = f"translate({16 + column * WIDTH} {bottoms[column] + 28})"
        panels.append(f'<g transform="{place}">{"".join(_panel(figure))}</g>')
        bottoms[column] += (len(figure.values) + 2) * ROW
    size = f'width="{2 * WIDTH + 16}" height="{max(bottoms) + 12}"'
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([start, f'<rect {size} fill="white"/>', *panels, "</svg>\n"])


def _panel(figure):
    better = "more" if figure.unit == "calls/s" else "less"
    title = escape(f"{figure.title} ({figure.unit}; {better} is better)")
    yield f'<text font-weight="bold">{title}</text>'
    for row, (name, value) in enumerate(figure.values.items(), 1):
        y, length = row * ROW, max(1, BARS * value / max(figure.values.values()))
        colour = "#2a9d6f" if name == "mcpsup" else "#9aa5b1"
        yield f'<text y="{y}">{escape(name)}</text>'
        yield f'<rect x="{LABELS}" y="{y - 11}" width="{length:.0f}" height="13" fill="{colour}"/>'
        label = f"{value:,.{2 if value < 10 else 0}f}"
        yield f'<text x="{LABELS + length + 5:.0f}" y="{y}">{label}</text>'
