import csv
import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import marl_offline as mo
from marl_offline.data.text import printable
from marl_offline.experiments.folder import Record, SweepFolder
from marl_offline.experiments.plan import planning
from marl_offline.experiments.plan.planning import Planner
from marl_offline.experiments.plan.spec import SweepSpec
from marl_offline.experiments.report import markup
from marl_offline.experiments.report.results import Results
from marl_offline.experiments.report.tables import Table

ODD = ["=1+1 <b>a_b</b> & $x^$", r"_50% {λ} \input|[x](y) #~*"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def rendered(markdown):
    return Page(MarkdownIt().enable(["table", "strikethrough"]).render(markdown))


@pytest.fixture
def invent(tmp_path, logs):
    """Makes a sweep's folder in which `returns(cell)` is each cell's outcome."""

    def make(returns, names=("d",), reference=None, **spec):
        folder = SweepFolder(tmp_path)
        datasets = {name: {"path": logs, "reference": reference} for name in names}
        plan = Planner(SweepSpec.read(None, {"datasets": datasets} | spec), folder).plan()
        folder.write_plan(plan)
        for cell in plan.cells:
            value = returns(cell)
            if isinstance(value, str):
                outcome = {"status": "failed", "error": value}
            else:
                result = {"evaluation": None if value is None else {"mean_return": value}}
                curve = {} if value is None else {10: value + 100, 20: value}
                outcome = {"status": "done", "result": result, "curve": curve}
            folder.cell(cell.name).write(Record(identity=cell.identity, **outcome))
        return folder

    return make


def test_tables_give_the_final_mean_and_spread(invent, logs):
    folder = invent(
        lambda cell: "broke" if cell.seed == 3 else cell.seed + {"A": 0, "B": 1}[cell.variant],
        reference={"random": -2, "expert": 8},
        variants={"A": None, "B": None},
        seeds=4,
    )
    made = mo.report(folder.path, figures=False)
    own = mo.load_dataset(logs).mean_return
    for line in [
        "| B | 2.00 ± 1.00 (n=3, 1 failed) |",
        "| B | 40.0 ± 10.0 (n=3, 1 failed) |",
        f"| The data itself | {10 * (own + 2):.1f} |",
        "random -2 and expert 8 for d",
        "2 of 8 runs failed",
    ]:
        assert line in made["markdown"]
    assert made["aggregate"][1]["improvement"] == pytest.approx(7 / 9)
    other = mo.report(folder.path, figures=False, baseline="B")
    assert other["aggregate"][0]["improvement"] == pytest.approx(2 / 9)
    with pytest.raises(mo.InputError, match="Unknown method 'C'"):
        mo.report(folder.path, baseline="C")


def test_latex_marks_the_best_and_its_ties(invent):
    means = {"far": -50, "best": 1, "near": 0}
    folder = invent(lambda cell: cell.seed + means[cell.variant], variants=dict.fromkeys(means))
    mo.report(folder.path, figures=False)
    lines = (folder.path / "report/returns.tex").read_text("utf-8").splitlines()
    assert {
        r"\label{tab:returns}",
        r"far & $-$49.00 $\pm$ 1.00 \\",
        r"best & \textbf{2.00 $\pm$ 1.00} \\",
        r"near & \underline{1.00 $\pm$ 1.00} \\",
    } <= set(lines)


def test_too_few_seeds_are_named(invent):
    made = mo.report(invent(lambda cell: 5, seeds=1).path, figures=False)
    assert "| 5.00 |" in made["markdown"]
    assert "over training seeds (n=1)" in made["markdown"]
    assert "5.00 (too few seeds)" in made["markdown"]


def test_episodes_at_the_step_cap_are_named(invent):
    folder = invent(lambda cell: 5, seeds=2)
    cell = folder.cell(folder.read_plan().cells[0].name)
    capped = {"result": {"evaluation": {"mean_return": 5, "capped": 3}}}
    cell.write(cell.read().model_copy(update=capped))
    said = "1 of 2 runs had evaluation episodes cut off at the step cap."
    assert said in mo.report(folder.path, figures=False)["notes"]


def test_a_report_that_fails_leaves_the_earlier_one(invent, monkeypatch):
    out = invent(lambda cell: 5, seeds=1).path / "report"
    mo.report(out.parent, figures=False)
    before = {file: file.read_bytes() for file in out.iterdir()}
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(mo.InputError, match=r"marl-offline\[plots\]', or pass figures=false"):
        mo.report(out.parent, digits=5)
    monkeypatch.setattr("marl_offline.experiments.report.writing.page", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        mo.report(out.parent, digits=5, figures=False)
    assert {file: file.read_bytes() for file in out.iterdir()} == before


def test_only_like_is_aggregated_with_like(invent):
    def returns(cell):
        return "broke" if (cell.variant, cell.dataset) == ("B", "hard") else 1

    spec = {"names": ["easy", "hard"], "variants": {"A": None, "B": None}}
    folder = invent(returns, reference={"random": 0, "expert": 1}, **spec)
    made = mo.report(folder.path, figures=False)
    assert [row["method"] for row in made["aggregate"]] == ["A"]
    assert "for lack of a result on some dataset: B." in made["markdown"]
    made = mo.report(invent(returns, **spec).path, figures=False)
    assert "for lack of reference returns: easy, hard." in made["markdown"]
    assert not list(folder.path.glob("report/aggregate.*"))


def test_one_dataset_under_two_names_counts_once(invent, logs, tmp_path_factory):
    store, data = tmp_path_factory.mktemp("twins"), mo.load_dataset(logs)
    data.take(np.arange(8)[::-1]).save(store / "reversed")
    data.take(np.arange(4)).save(store / "half")
    paths = {"medium": logs, "expert": store / "reversed", "half": store / "half"}
    datasets = {name: {"path": path} for name, path in paths.items()}
    datasets["shorter"] = {"path": logs, "env": "spread", "env_args": {"max_cycles": 5}}
    for dataset in datasets.values():
        dataset["reference"] = {"random": 0, "expert": 100}
    returns = {"medium": 0, "expert": 0, "half": 30, "shorter": 60}
    folder = invent(lambda cell: returns[cell.dataset], datasets=datasets)
    made = mo.report(folder.path, figures=False)
    assert [made["aggregate"][0][key] for key in ("runs", "mean")] == [9, 30]
    assert "expert has the same episodes and environment as medium" in made["notes"][0]


def test_a_seed_is_paired_with_itself_when_another_fails(invent, logs):
    def returns(cell):
        sign = {"a": 1, "b": -1}[cell.dataset]
        return "broke" if (cell.dataset, cell.seed) == ("a", 0) else sign * cell.seed**2

    scale = {"path": logs, "reference": {"random": 0, "expert": 100}}
    datasets = {"a": scale, "b": scale | {"settings": {"subset": {"episodes": 4}}}}
    (row,) = mo.report(invent(returns, datasets=datasets, seeds=4).path, figures=False)["aggregate"]
    assert row["mean_low"] == pytest.approx(row["mean_high"])


def test_runs_from_before_and_after_an_upgrade_are_flagged(invent, monkeypatch):
    for seeds, code in [(1, "old"), (2, "new")]:
        monkeypatch.setattr(planning, "built_in_code", lambda _, code=code: code)
        folder = invent(lambda cell: 1, seeds=seeds)
        folder.cell(folder.read_plan().cells[0].name).run.mkdir(exist_ok=True)
        notes = " ".join(mo.report(folder.path, figures=False)["notes"])
        assert ("before and after an upgrade" in notes) == (code == "new")


def test_methods_that_meet_other_tasks_are_flagged(invent):
    folder = invent(lambda cell: 1, grid={"env": ["spread", None]})
    (note,) = mo.report(folder.path, figures=False)["notes"]
    assert "differ in their data or environment on d" in note


def test_a_sweep_without_returns_still_reports(invent):
    pytest.importorskip("matplotlib")
    made = mo.report(invent(lambda cell: None, grid={"steps": [1, 2]}).path)
    assert "| steps=1 | 3 not evaluated |" in made["markdown"]


def test_names_stay_text_in_every_output(invent):
    pytest.importorskip("matplotlib")
    from marl_offline.experiments.report.figures import drawings

    folder = invent(
        lambda cell: ODD[0] if cell.seed == 3 else cell.seed,
        names=ODD[:1],
        reference={"random": 0, "expert": 1},
        title=ODD[0],
        variants={ODD[0]: None, ODD[1]: None, "C": {"grid": {"steps": [1, 2]}}},
        seeds=4,
    )
    made, out = mo.report(folder.path), folder.path / "report"
    page = Page((out / "index.html").read_text("utf-8"))
    for document in (page, rendered((out / "report.md").read_text("utf-8"))):
        assert set(ODD) <= set(document.texts)
        assert not document.tags & {"a", "b", "em"}
    assert len(page.sources) == len(list(out.glob("*.png"))) == len(list(out.glob("*.pdf"))) == 4
    assert all(source.startswith("data:image/png") for source in page.sources)
    with (out / "summary.csv").open(encoding="utf-8") as file:
        assert [row["method"] for row in csv.DictReader(file)][:2] == ["'" + ODD[0], ODD[1]]
    assert r"=1+1 \textless{}b\textgreater{}a\_b" in (out / "scores.tex").read_text("utf-8")
    curves = next(d for d in drawings(Results(folder), made["aggregate"]) if d.name == "curves")
    assert set(ODD) <= {text.get_text() for text in curves.figure.legends[0].get_texts()}


def test_an_axis_plot_holds_the_other_axes_fixed(invent):
    pytest.importorskip("matplotlib")
    from marl_offline.experiments.report.figures import drawings

    folder = invent(
        lambda cell: cell.choices["steps"] + cell.choices["batch_size"],
        grid={"steps": [1, 2], "burn_in": [0]},
        paired={"batch_size": [10, 20], "window": [3, 4]},
    )
    lines = {
        drawing.title: [list(bars[0].get_ydata()) for bars in drawing.figure.axes[0].containers]
        for drawing in drawings(Results(folder), [])
        if drawing.name.startswith("axis")
    }
    assert lines == {
        "Effect of steps": [[11, 12], [21, 22]],
        "Effect of batch_size, window": [[11, 21], [12, 22]],
    }


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.text("ab _*`\\|<>&[]()!#~;\n", min_size=1).filter(lambda text: text == text.strip(" ")))
def test_any_name_survives_markdown(name):
    table = Table("t", "Title", "Caption", [["Method"], [name]])
    assert printable(name) in rendered(markup.markdown_tables([table], [])).texts


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    rows = [["Method", "[d]"], *([name, "-1.0 ± 2.0"] for name in [*ODD, "[x]", "*y"])]
    table = markup.latex(Table("t", "Title", " × ".join(ODD), rows))
    document = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    document += r"\begin{document}%s\end{document}"
    (tmp_path / "t.tex").write_text(document % table, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "not the folder of a sweep"),
        ("{", "damaged"),
        (json.dumps({"version": 1}), "damaged"),
        (json.dumps({"version": 2}), "sweep format 2"),
    ],
)
def test_other_folders_are_refused(content, message, tmp_path, cli):
    if content:
        (tmp_path / "sweep.json").write_text(content)
    code, _, error = cli("report", tmp_path)
    assert code == 2
    assert message in error


def test_a_group_of_datasets_weighs_as_much_as_a_lone_one(invent, logs):
    levels, scale = {"a": 1, "b": 2, "c": 6, "g": 9}, {"random": 0, "expert": 10}
    datasets = {
        name: {"path": logs, "reference": scale, "settings": {"subset": {"episodes": size}}}
        | ({} if name == "g" else {"group": "g"})
        for size, name in enumerate(levels, 2)
    }

    def returns(cell):
        return (
            "broke" if (cell.dataset, cell.seed) == ("c", 3) else levels[cell.dataset] + cell.seed
        )

    made = mo.report(invent(returns, datasets=datasets, seeds=4).path, figures=False)
    assert "| 40.0 ± 10.0 | 105.0 ± 12.9 |" in made["markdown"]
    assert made["aggregate"][0]["mean"] == pytest.approx((40 + 105) / 2)
