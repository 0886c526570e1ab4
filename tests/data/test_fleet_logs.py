"""Tables as machines log them: with times, named actions, no resets, or a last line cut off."""

import io
import json
import subprocess
import sys

import numpy as np
import pytest

import marl_offline as mo

pandas = pytest.importorskip("pandas")

CSV = """\
Shift;Time;Robot;Charge;Load;Command;Pay
a;2026-03-01 06:05:00,4;van;0,5;;Off;1
a;2026-03-01 06:00:00,0;van;0,25;;GO ;2
a;2026-03-01 06:00:01,3;lift;1;7;none;3
a;2026-03-01 06:05:02,0;lift;2;8;up;4
a;2026-03-01 06:10:03,0;lift;3;9;;
b;2026-03-01 06:07:00,0;van;0,75;;go;5
b;2026-03-01 06:12:00,0;van;1,5;;off;6
b;2026-03-01 06:22:00,0;van;2,5;;go;7,25
"""
MAPPING = {
    **{"episode": "Shift", "step": "Time", "agent": "Robot", "actions": "Command"},
    **{"observations": ["Load", "Charge"], "rewards": "Pay", "period": 300},
    "action_space": {"choices": ["off", "back", "go"]},
    "action_spaces": {"lift": {"choices": ["up", "none"]}},
}
ENDLESS = {"episode": None, "action_space": {"discrete": 2}}


@pytest.fixture
def load(tmp_path):
    def read(text=CSV, **changes):
        (tmp_path / "log.csv").write_text(text)
        return mo.load_dataset(tmp_path / "log.csv", mapping=MAPPING | changes)

    return read


def endless(steps, **changes):
    columns = {"step": steps, "observations": np.arange(len(steps)), "actions": 0, "rewards": 1}
    return mo.from_table(pandas.DataFrame(columns), ENDLESS | changes)


def test_times_become_steps_and_names_become_choices(load):
    data = load()
    assert (data.lengths.tolist(), data.endings.tolist()) == ([2, 2, 1], [1, 2, 2])
    assert [agent.action.n for agent in data.team.agents] == [2, 3]
    assert data.actions[data.is_step, :, 0].tolist() == [[1, 2], [0, 0], [0, 2], [0, 0], [0, 2]]
    assert data.observations[2, 0].tolist() == [9, 3]
    assert "first after episode b, step 2026-03-01 06:12:00,0" in " ".join(data.notes)


def test_other_forms_of_time(load):
    frame = pandas.read_csv(io.StringIO(CSV), sep=";", decimal=",")
    times = pandas.to_datetime(frame["Time"].str.replace(",", "."))
    for column, changes in [
        (times, {}),
        (times.dt.tz_localize("UTC").map(pandas.Timestamp.isoformat), {}),
        (times - times.min(), {}),
        ((times - times.min()).dt.total_seconds() / 60, {"period": 5}),
        (times.dt.strftime("%d.%m.%Y %H:%M"), {"time_format": "%d.%m.%Y %H:%M"}),
    ]:
        data = mo.from_table(frame.assign(Time=column), MAPPING | changes)
        assert data.fingerprint == load().fingerprint


def test_a_clock_that_runs_late_makes_no_gap():
    assert endless(1.03 * np.arange(100), period=1).lengths.tolist() == [100]
    assert "set the mapping's 'period'" in endless([0, 301, 600, 902]).notes[-1]


def test_choices_may_be_numbers():
    frame = pandas.DataFrame({"step": range(3), "observations": 0, "actions": [50, 0, None]})
    mapping = ENDLESS | {"rewards": None, "action_space": {"choices": [100, 50, 0]}}
    assert mo.from_table(frame, mapping).actions[:2].ravel().tolist() == [1, 2]


def test_an_endless_log_is_cut_into_episodes_that_keep_their_successors():
    data = endless([0, 1, 2, 3, 4, 5, 9, 10, 11, 12], episode_steps=3)
    assert (data.lengths.tolist(), data.endings.tolist()) == ([3, 3, 3, 1], [1, 1, 1, 2])
    assert data.present[data.final_rows, 0].tolist() == [True, False, True, False]
    assert data.observations[data.final_rows[::2]].ravel().tolist() == [3, 9]
    assert (data.transitions, data.mean_return) == (8, 3)


@pytest.mark.parametrize(
    ("old", "new", "changes", "said"),
    [
        ("", "", {"period": None}, "line 2, 'Time' holds a time, so set the mapping's 'period'"),
        ("", "", {"period": 900}, "within half a 'period'"),
        ("2026-03-01 06:12", "01/03/2026 06:12", {}, "line 8, .* Set the mapping's 'time_format'"),
        ("", "", {"time_format": "%H:%M"}, "does not fit the time_format"),
        ("2026-03-01 06:12:00,0", "", {}, "line 8, 'Time' is empty"),
        ("go;5", "up;5", {}, "line 7 .* 'up' is none of its choices: off, back, go"),
        ("", "", {"action_spaces": {"lift": {"discrete": 2}}}, "given for all agents"),
        ("", "", {"action_space": {"discrete": 3}, "action_spaces": None}, "{choices: "),
        ("", "", {"action_space": {"discrete": ["off", "go"]}}, "names of actions as 'choices'"),
        ("", "", {"action_space": {"choices": [False, "go"]}}, "quote names"),
        ("", "", {"action_space": {"choices": ["go", "Go"]}}, "there twice"),
    ],
)
def test_mistakes_name_their_fix(load, old, new, changes, said):
    with pytest.raises(mo.InputError, match=said):
        load(CSV.replace(old, new), **changes)


def test_arrays_refuse_the_settings_of_tables():
    with pytest.raises(mo.InputError, match="are for tables"):
        mo.from_arrays([[0]], [1], action_space={"choices": [1, 0]}, time_limit=1)


def test_a_last_line_that_is_cut_anywhere_is_refused_or_named(load):
    start, last_cell = CSV.rindex("\nb;") + 1, CSV.rindex(";") + 1
    for end in range(start + 1, last_cell + 1):
        with pytest.raises(mo.InputError, match=r"Line 9 is cut off|line 9, 'Pay' is empty"):
            load(CSV[:end])
    assert "Line 9 has no line break, so its 'Pay' may be cut short." in load(CSV[:-2]).notes
    remarked = CSV.replace("\n", ";a remark\n")
    whole, cut = load(remarked), load(remarked[:-4])
    assert (cut.fingerprint, cut.notes) == (whole.fingerprint, whole.notes)


@pytest.mark.long
def test_logs_become_a_chosen_and_named_export_without_any_environment_package(tmp_path):
    header, rows = CSV.split("\n", 1)
    copies = "".join(f"{day}{row}\n" for day in range(4) for row in rows.splitlines())
    (tmp_path / "log.csv").write_text(f"{header}\n{copies}")
    script = f"""if True:
        import json, sys
        sys.modules.update(dict.fromkeys(["pettingzoo", "gymnasium", "mpe2", "marl_offline_envs"]))
        import marl_offline as mo
        data = mo.load_dataset("log.csv", mapping={MAPPING!r})
        mo.train(algo="icq", data=data, steps=2, hidden=[8], out="run")
        (row,) = mo.estimate("run", data, steps=2, model=False)
        print(json.dumps([row["horizon"], mo.export("run", "policy.pt2")["agents"]]))"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    horizon, agents = json.loads(output)
    assert horizon == 2
    assert [(agent["observation_names"], agent["action_names"]) for agent in agents] == [
        (["Load", "Charge"], ["up", "none"]),
        (["Charge"], ["off", "back", "go"]),
    ]
