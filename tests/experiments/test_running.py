import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import yaml

import marl_offline as mo
from marl_offline.experiments.folder import SweepFolder
from marl_offline.experiments.run.cluster import run_job
from marl_offline.experiments.run.worker import Job

HERE = Path(__file__).parent


def wait_for(condition):
    """The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + 180
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def result(cell):
    return json.loads(Path(cell["run"], "result.json").read_text())


@pytest.fixture(scope="module")
def finished(tmp_path_factory, tiny):
    spec = {
        "base": tiny | {"env": "spread", "eval_every": 10},
        "datasets": {"d": {"behaviour": "medium", "episodes": 8}},
        "grid": {"sharing": ["shared"]},
        "seeds": 2,
        "workers": 1,
    }
    return spec, mo.sweep(**spec, out=tmp_path_factory.mktemp("finished"))


@pytest.fixture
def again(finished, tmp_path):
    """Repeats the finished sweep on a copy in `tmp_path`, with changes."""
    spec, summary = finished
    shutil.copytree(summary["out"], tmp_path, dirs_exist_ok=True)
    return lambda **changes: mo.sweep(**spec | changes, out=tmp_path)


@pytest.fixture
def trapped(tmp_path, monkeypatch, tiny, logs):
    """A sweep whose cells wait at step 10, with a checkpoint of step 5, while `gate` exists."""
    monkeypatch.syspath_prepend(HERE)
    gate = tmp_path / "gate"
    gate.mkdir()
    place = {"env": "pettingzoo:trapped_spread", "env_args": {"trap": str(gate)}}
    base = tiny | place | {"data": logs, "checkpoint_every": 5, "eval_every": 10}
    return {"base": base, "seeds": 2, "workers": 1, "out": str(tmp_path / "out")}, gate


def assert_equal_to_plain_runs(summary, base):
    assert summary["done"] == len(summary["cells"])
    for cell in summary["cells"]:
        alone = mo.train(**base, seed=cell["seed"], threads=1)
        assert result(cell)["evaluation"] == alone.result["evaluation"]
        rows = Path(cell["run"], "metrics.jsonl").read_text().splitlines()
        assert list(map(json.loads, rows)) == alone.history


def test_cells_equal_plain_runs_and_reach_the_report(finished):
    spec, summary = finished
    data = mo.collect("spread", "medium", episodes=8)
    assert_equal_to_plain_runs(summary, spec["base"] | {"data": data})
    made = mo.report(summary["out"], figures=False)
    returns = [result(cell)["evaluation"]["mean_return"] for cell in summary["cells"]]
    assert [run["return"] for run in made["runs"]] == returns
    assert made["summary"][0]["data_return"] == data.mean_return


def test_only_what_is_missing_runs(again, tmp_path):
    (data,) = (tmp_path / "datasets").iterdir()
    made = data.stat().st_ino
    assert again()["ran"] == 0
    grown = again(grid={"sharing": ["independent", "shared"]})
    assert (grown["ran"], grown["done"]) == (2, 4)
    assert again(seeds=1, title="Fewer", **{"base.log_every": 7})["ran"] == 0
    assert len(mo.report(tmp_path, figures=False)["runs"]) == 1
    assert [folder.stat().st_ino for folder in data.parent.iterdir()] == [made]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"base.learning_rate": 0.5}, "learning_rate was .* and is now 0.5"),
        ({"base.steps": 10}, "steps was 20 and is now 10"),
        ({"base.env_args.local_ratio": 0.1}, "env_args was"),
        ({"datasets.d.episodes": 9}, "the dataset's episodes was 8 and is now 9"),
    ],
)
def test_changed_settings_are_refused(again, tmp_path, change, message):
    before = (tmp_path / "sweep.json").read_text()
    with pytest.raises(mo.InputError, match=message):
        again(**change)
    assert (tmp_path / "sweep.json").read_text() == before


def test_data_is_compared_by_content(again, logs, tmp_path_factory):
    assert again(datasets={"d": {"path": logs}})["ran"] == 0
    other = tmp_path_factory.mktemp("other")
    mo.collect("spread", "medium", episodes=8, seed=1, out=other)
    with pytest.raises(mo.InputError, match="the data's hash was"):
        again(datasets={"d": {"path": str(other)}})


def test_an_option_from_a_later_release_counts_only_when_set(again, tmp_path):
    for file in tmp_path.glob("cells/*/cell.json"):
        record = json.loads(file.read_text())
        del record["identity"]["learning_rate"]
        file.write_text(json.dumps(record))
    assert again()["ran"] == 0
    with pytest.raises(mo.InputError, match="learning_rate was None"):
        again(**{"base.learning_rate": 0.5})


def test_a_new_option_within_a_section_orphans_no_cell(again, tmp_path):
    for file in tmp_path.glob("cells/*/cell.json"):
        record = json.loads(file.read_text())
        del record["identity"]["subset"]["by"], record["identity"]["sharing"]
        file.write_text(json.dumps(record))
    for change in ({}, {"base.subset.by": "episode"}):
        summary = again(**change)
        assert (summary["ran"], summary["done"]) == (0, 2)
    assert [run["status"] for run in mo.report(tmp_path, figures=False)["runs"]] == ["done"] * 2


@pytest.mark.long
def test_more_steps_continue_and_old_results_do_not_stand_in(again, tmp_path):
    with pytest.raises(mo.InputError):  # stops once the new plan is written
        again(**{"base.steps": 30}, scheduler="nothing://127.0.0.1")
    runs = mo.report(tmp_path, figures=False)["runs"]
    assert [(run["status"], run["return"]) for run in runs] == [("unfinished", None)] * 2
    longer = map(result, again(**{"base.steps": 30})["cells"])
    assert [(run["resumed_from"], run["steps"]) for run in longer] == [(20, 30)] * 2


@pytest.mark.long
def test_cells_fail_alone(trapped, tmp_path, cli):
    spec, _ = trapped
    spec |= {"grid": {"env_args.trap": ["kill", "memory", "none"]}, "seeds": 1}
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(spec))
    code, out, _ = cli("sweep", tmp_path / "s.yaml", "--json")
    killed, full, fine = json.loads(out)["cells"]
    assert (code, fine["status"]) == (1, "done")
    assert "signal 9" in killed["error"]
    assert full["error"] == "MemoryError: no room"
    code, out, _ = cli("report", spec["out"], "figures=false")
    assert (code, out.count("1 failed")) == (0, 2)
    assert "allocating &lt;a lot&gt;" in Path(spec["out"], "report/index.html").read_text("utf-8")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["kill", "interrupt"])
@pytest.mark.long
def test_a_stopped_sweep_leaves_no_worker_and_resumes(trapped, tmp_path, stop):
    spec, gate = trapped
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(spec))
    program = (
        "import signal, marl_offline.cli as cli;"
        "signal.signal(signal.SIGINT, signal.default_int_handler); cli.main()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, "sweep", tmp_path / "s.yaml"], cwd=HERE
    ) as first:
        try:
            worker = psutil.Process(int(wait_for(lambda: list(gate.iterdir()))[0].name))
            with pytest.raises(mo.InputError, match="Another sweep"):
                mo.sweep(**spec)
        finally:
            first.send_signal(stop)
    wait_for(lambda: has_ended(worker))
    assert mo.sweep(**spec, dry_run=True)["unfinished"] == 2
    if stop == signal.SIGKILL:
        gate.rename(tmp_path / "open")
        summary = mo.sweep(**spec)
        assert [result(cell)["resumed_from"] for cell in summary["cells"]] == [10, 0]
        assert_equal_to_plain_runs(summary, spec["base"])


def test_a_dask_worker_without_the_folder_says_so(tmp_path):
    job = Job("cell", SweepFolder(tmp_path / "unshared").cell("cell"), {}, {})
    with pytest.raises(mo.InputError, match="storage that every machine shares"):
        run_job(job)
    assert not list(tmp_path.iterdir())


@pytest.mark.long
def test_dask_survives_a_killed_worker_with_the_same_results(trapped, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    spec, gate = trapped
    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=0, scheduler_kwargs={"dashboard": False}, **private
        ) as cluster,
        ThreadPoolExecutor(1) as background,
    ):
        address = cluster.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--nthreads=1"]
        command += ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        command += ["--no-nanny", f"--local-directory={tmp_path / 'dask'}"]
        variables = os.environ | {"PYTHONPATH": str(HERE)}
        workers = [subprocess.Popen(command, env=variables) for _ in range(2)]
        try:
            wait_for(lambda: len(cluster.scheduler.workers) == 2)
            monkeypatch.chdir(Path(spec["base"]["data"]).parent)  # unlike the workers
            spec["base"]["data"] = Path(spec["base"]["data"]).name
            running = background.submit(mo.sweep, **spec, scheduler=address)
            wait_for(lambda: len(list(gate.iterdir())) == 2)
            (trainer,) = psutil.Process(workers[0].pid).children()
            workers[0].kill()
            wait_for(lambda: has_ended(trainer))
            gate.rename(tmp_path / "open")
            summary = running.result(timeout=180)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert sorted(result(cell)["resumed_from"] for cell in summary["cells"]) == [0, 10]
    assert_equal_to_plain_runs(summary, spec["base"])
