"""Draw docs/images/throughput.svg from the worker table in docs/performance.md."""

from itertools import groupby
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
NAMES = {
    "runmeter_worker": "runmeter",
    "quix_streams": "Quix Streams",
    "faust_agent": "Faust agent",
    "clickhouse_views": "ClickHouse, flat JSON rows",
    "ready_arrow": "Limit: ready-made Arrow",
}
LEFT, BAR, LINE = 200, 460, 22

lines = (DOCS / "performance.md").read_text(encoding="utf-8").splitlines()
rows = [[cell.strip() for cell in line.split("|")[2:6]] for line in lines if line.startswith("| mixed |")]
fastest = max(int(row[3].replace(",", "")) for row in rows)
shapes, y = [], 8
for (format, per_message), contenders in groupby(rows, lambda row: row[:2]):
    y += LINE
    title = f"{'JSON' if format == 'json' else 'Avro'}, {per_message} a message: events/s"
    shapes.append(f'<text x="12" y="{y}" font-weight="bold">{title}</text>')
    for _, _, contender, rate in contenders:
        y += LINE
        width = round(BAR * int(rate.replace(",", "")) / fastest)
        colour = "#2f54d0" if contender == "runmeter_worker" else "#a9b1bf"
        shapes.append(
            f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{NAMES[contender]}</text>'
            f'<rect x="{LEFT}" y="{y - 13}" width="{width}" height="16" fill="{colour}"/>'
            f'<text x="{LEFT + width + 6}" y="{y}">{rate}</text>'
        )
    y += 10

size = f'width="{LEFT + BAR + 80}" height="{y + 6}"'
(DOCS / "images" / "throughput.svg").write_text(
    f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">\n'
    f'<rect {size} fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
)
