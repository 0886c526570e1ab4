"""The page for the person who signs off. It needs no other file, and runs no script."""

from collections.abc import Callable, Iterator
from html import escape

from marl_offline.data.text import listed
from marl_offline.estimation.verdicts import Row, limited
from marl_offline.experiments.report.page import HEAD, html_table, tag
from marl_offline.improvement import plots
from marl_offline.improvement.advice import poorly_predicted
from marl_offline.improvement.plots import number

MOST_ROWS = 12
STYLE = """<style>
body { max-width: 58rem }
header { border-left: .5rem solid; padding: .4rem 1.2rem .8rem; border-radius: .3rem }
header p { color: inherit; font-size: 1.1rem }
header svg { max-width: 38rem }
h1 { font-size: 1.7rem; line-height: 1.25; margin: .6rem 0 }
h3 { font-size: 1rem; margin: 1.2rem 0 .3rem }
.better { background: #edf7f0; border-color: #1a7f45 }
.unproven { background: #fff6dd; border-color: #b97c00 }
.worse { background: #fdeeee; border-color: #c0322b }
div + p { margin-top: 1rem }
ul { background: none; padding: 0 0 0 1.2rem; margin: .3rem 0 }
section { display: grid; grid-template-columns: repeat(auto-fill, minmax(16rem, 1fr));
  gap: 1.2rem; margin-top: 1rem }
figure { margin: 0 }
figcaption { font-size: .9rem; color: #4b535d }
svg { display: block; width: 100%; font-size: 13px; stroke-width: 2 }
.axis { stroke: #aab2bb; stroke-width: 1; fill: none }
.logged { stroke: #66707a; fill: #66707a; color: #66707a }
.policy { stroke: #0b62c4; fill: #0b62c4; color: #0b62c4 }
.range { stroke-width: 6; stroke-opacity: .45 }
polyline.logged { fill: none; stroke-dasharray: 5 3 }
polyline.policy { fill: none }
</style>"""
HEADLINES = {
    "better": "The new policy is better than what was logged",
    "unproven": "The logs cannot show that the new policy is better",
    "worse": "The new policy is worse than what was logged",
}
KEPT = {True: "kept", False: "broken", None: "not certain"}


def page(result: Row) -> str:
    headline = HEADLINES[result["verdict"]]
    parts = [HEAD, STYLE, tag("title", headline), f'<header class="{escape(result["verdict"])}">']
    parts += [tag("h1", headline), *_summary(result), "</header>"]
    parts += [tag("h2", "What to do next"), _list(result["advice"])]
    for section in (_costs, _agents, _departures, _model, _method):
        parts += section(result)
    return "\n".join([*parts, "</html>\n"])


def _list(items: list[str]) -> str:
    return f"<ul>{''.join(tag('li', item) for item in items)}</ul>"


def _between(row: Row, low: str, high: str, signed: bool = False) -> str:
    return f"{number(row[low], signed)} to {number(row[high], signed)}"


def _summary(result: Row) -> Iterator[str]:
    if (gain := result["gain"]) is None:
        yield tag("p", "Its return could not be estimated from the episodes that were set aside.")
    else:
        yield tag(
            "p",
            f"In an episode, the logged controller earns about {number(result['value'] - gain)} "
            f"for each agent. The new policy is estimated to earn {number(result['value'])}, a "
            f"change of {number(gain, True)}. Allowing for the errors that can be measured, the "
            f"change is from {_between(result, 'gain_low', 'gain_high', True)}.",
        )
        yield plots.interval(gain, result["gain_low"], result["gain_high"])
    yield from (tag("p", note) for note in result["notes"])


def _costs(result: Row) -> Iterator[str]:
    if not result["figures"]:
        return
    rows = [["", "Logged", "New policy", "Interval", *["Limit"] * bool(limited(result))]]
    for name, own in result["figures"].items():
        limit = "" if own["limit"] is None else f"{number(own['limit'])}: {KEPT[own['kept']]}"
        entries = [number(own["logged"]), number(own["value"]), _between(own, "low", "high"), limit]
        rows.append([name, *entries][: len(rows[0])])
    yield from [tag("h2", "Costs and other figures"), tag("p", "For each agent, in an episode.")]
    yield html_table(rows)


def _agents(result: Row) -> Iterator[str]:
    gains, alone = result["agent_gains"] or {}, result["alone"]
    if len(gains) < 2:
        return
    names = sorted(gains, key=gains.__getitem__, reverse=True)
    caption = (
        "The first figure is the change in an agent's own return when the whole team switches."
    )
    if len(names) > MOST_ROWS:
        names = names[: MOST_ROWS // 2] + names[-MOST_ROWS // 2 :]
        caption += f" These are the highest and the lowest of {len(gains)} agents."
    rows = [["Agent", "Its own change"], *([name, number(gains[name], True)] for name in names)]
    if alone:
        caption += " The second is the change in the team's mean if only that agent does."
        rows = [[*rows[0], "If it switches alone"]] + [
            [*row, number(alone[row[0]], True)] for row in rows[1:]
        ]
    yield from [tag("h2", "Each agent's share"), tag("p", caption), html_table(rows)]


def _departures(result: Row) -> Iterator[str]:
    yield tag("h2", "What the policy does differently")
    for group in result["departures"]:
        shown: Callable[[float], str] = number if group["continuous"] else "{:.0%}".format
        if len(result["departures"]) > 1:
            yield tag("h3", listed(group["agents"]))
        yield tag(
            "p",
            f"Given the logged situations, it acts otherwise in {group['changed']:.0%} of them.",
        )
        title = "Mean" if group["continuous"] else "Share of steps"
        rows = [
            [own["name"], shown(own["logged"]), shown(own["policy"])] for own in group["actions"]
        ]
        yield html_table([[title, "Logged", "New policy"], *rows])
        figures = (_figure(column, group["continuous"], shown) for column in group["columns"])
        yield f"<section>{''.join(figures)}</section>"


def _figure(column: Row, continuous: bool, shown: Callable[[float], str]) -> str:
    series = {style: column[style] for style in ("logged", "policy")}
    points = zip(column["values"], *series.values(), strict=True)
    value, logged, own = max(points, key=lambda point: abs(point[2] - point[1]))
    measure = "The mean of" if continuous else "How often it takes"
    title = f"{measure} '{column['action']}', by '{column['name']}'"
    return (
        f"<figure>{tag('h3', title)}{plots.curves(title, column['values'], series, shown)}"
        f"<figcaption>Near {number(value)}: <b class=policy>{shown(own)} for the new policy</b>, "
        f"against <b class=logged>{shown(logged)} logged</b> (dashed).</figcaption></figure>"
    )


def _model(result: Row) -> Iterator[str]:
    if not (check := result["check"]):
        return
    yield tag("h2", "What the model could not predict")
    yield tag(
        "p",
        "The estimate comes from a model of the task, learned from logs. For an imitation of the "
        f"present controller, it predicts a return of {number(check['predicted'])}, where the "
        f"logs show {number(check['logged'])}. It finds {result['distrust']:.1%} of the new "
        "policy's steps unlike the logs. Both widen the interval.",
    )
    if not (columns := poorly_predicted(result)):
        yield tag("p", "It predicts most of the next step's change in every column.")
        return
    yield tag(
        "p",
        "It explains under half of the next step's change in these columns. That does no harm if "
        "they change by chance. If something that is not logged drives them, it may.",
    )
    rows = [
        [own["name"], listed(own["agents"], 2), f"{max(own['one_step'], 0):.0%}"]
        for own in columns[:MOST_ROWS]
    ]
    yield html_table([["Column", "Of", "Explained"], *rows])


def _method(result: Row) -> Iterator[str]:
    episodes = result["episodes"]
    yield tag("h2", "How it was chosen")
    reason = "it has the highest lower end. That comparison may flatter it"
    if result["candidates"][0]["gain"] is None:
        reason = "it only imitates the logs, which is safest where nothing can be estimated"
    elif limited(result):
        reason = f"of those that come nearest to the limits, {reason}"
    failed = f" Training failed for {listed(result['failed'])}." * bool(result["failed"])
    yield tag(
        "p",
        f"These candidates were trained and compared on {episodes['training']:,} episodes, and "
        f"'{result['chosen']}' was chosen: {reason}. Everything above comes from "
        f"{episodes['verdict']:,} other episodes, which played no part in the choice.{failed}",
    )
    rows = [
        [own["name"], number(own["gain"], True), _between(own, "gain_low", "gain_high", True)]
        if own["gain"] is not None
        else [own["name"], "-", "-"]
        for own in result["candidates"]
    ]
    yield html_table([["Candidate", "Change", "Interval"], *rows])
    yield tag(
        "p",
        "No estimate from logs is a guarantee. It assumes that the future is like the logs, and "
        "that the logged actions did not depend on something important that was not logged.",
    )
