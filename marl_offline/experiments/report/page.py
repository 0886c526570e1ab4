"""The report as one HTML page that needs no other file."""

from base64 import b64encode
from html import escape

from marl_offline.experiments.report.results import Outcome
from marl_offline.experiments.report.tables import Table

HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff;
  max-width: 68rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin: 2.2rem 0 .3rem; font-size: 1.25rem }
p { color: #4b535d; margin: .3rem 0 .8rem }
ul { background: #fff6dd; padding: .7rem 1rem .7rem 2rem }
div, pre { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .9rem; border-bottom: 1px solid #d8dde3; text-align: right }
td { white-space: nowrap }
th:first-child { text-align: left; padding-left: 0 }
tbody th { font-weight: normal }
thead th { border-bottom: 2px solid #1b1f24 }
img { max-width: 100%; zoom: .67 }
pre { background: #f4f5f7; padding: .7rem; font-size: .8rem }
</style>"""


def tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def html_table(lines: list[list[str]]) -> str:
    header, *rows = lines
    head = "".join(tag("th", text) for text in header)
    body = "\n".join(
        f"<tr>{tag('th', name)}{''.join(tag('td', text) for text in entries)}</tr>"
        for name, *entries in rows
    )
    return f"<div><table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table></div>"


def page(
    title: str,
    tables: list[Table],
    notes: list[str],
    pictures: list[tuple[str, str, bytes]],
    failed: list[Outcome],
) -> str:
    """`pictures` holds the title, caption and PNG of each figure."""
    parts = [HEAD, tag("title", title), tag("h1", title)]
    if notes:
        parts += ["<ul>", *(tag("li", note) for note in notes), "</ul>"]
    for table in tables:
        parts += [tag("h2", table.title), tag("p", table.caption), html_table(table.rows)]
    for name, caption, png in pictures:
        image = f'<img alt="{escape(name)}" src="data:image/png;base64,{b64encode(png).decode()}">'
        parts += [tag("h2", name), tag("p", caption), image]
    if failed:
        parts.append(tag("h2", "Failed runs"))
    for outcome in failed:
        summary = tag("summary", f"{outcome.cell.title}: {outcome.record.error}")
        log = f"The end of cells/{outcome.cell.name}/log.txt:\n\n{outcome.log_tail()}"
        parts.append(f"<details>{summary}{tag('pre', log)}</details>")
    return "\n".join([*parts, "</html>\n"])
