"""A folder, a pattern or a list of tables is one log."""

import gzip
import json
import shutil

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from stores import DAILY, chain, load, pandas, said

import marl_offline as mo

LOG = chain()
WHOLE = load(LOG)


@pytest.fixture
def daily(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "daily").mkdir()
    for day, rows in LOG.groupby("day"):
        rows.to_csv(f"daily/{day}.csv", index=False)
    return tmp_path / "daily"


def test_every_way_to_name_the_files_gives_the_same_log(daily):
    shutil.make_archive("zipped", "zip", ".", "daily")
    files = sorted(daily.iterdir(), reverse=True)
    frames = list(map(pandas.read_csv, files))
    for source in (daily, "daily/*.csv", "d*/**", "*y/[0-5].csv", files, frames, "zipped.zip"):
        data = load(source)
        assert (data.episodes, data.transitions, data.mean_return) == (4, 10, 3)
        assert data.identity == WHOLE.identity
        assert data.check() == []


def test_a_folder_as_it_really_is(daily):
    day = dict(iter(LOG.groupby("day")))
    (daily / "2026/01").mkdir(parents=True)
    (daily / "0.csv").rename(daily / "2026/01/0.txt")
    (daily / "1.csv.gz").write_bytes(gzip.compress((daily / "1.csv").read_bytes()))
    day[2].assign(date=pandas.to_datetime(day[2]["date"])).to_parquet(daily / "2.parquet")
    day[3].iloc[:, ::-1].rename(columns=str.upper).to_csv(daily / "3.csv", sep=";", decimal=",")
    (daily / "site=A").mkdir()
    day[4].query("site == 'A'").drop(columns="site").to_parquet(daily / "site=A/part-0")
    day[4].query("site == 'B'").to_csv(daily / "4.csv", index=False)
    for name in ("1.csv", "2.csv"):
        (daily / name).unlink()
    (daily / "6.csv").touch()
    LOG[:0].to_csv(daily / "7.csv", index=False)
    (daily / "README.txt").write_text("| stock | order |\n| units | pallets |\n")
    (daily / "export.log").write_text("6 files written\n")
    (daily / ".5.csv.swp").write_bytes(b"\0")
    data = load(daily)
    assert data.identity == WHOLE.identity
    assert "no tables of the log: export.log." in said(data)
    assert "no rows: 6.csv, 7.csv." in said(data)
    assert load("daily/*").identity == WHOLE.identity


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 999))
def test_any_overlapping_split_of_the_rows_gives_the_same_log(seed):
    rng = np.random.default_rng(seed)
    owners, extra = rng.integers(3, size=len(LOG)), rng.random((3, len(LOG))) < rng.random()
    parts = [LOG[(owners == k) | extra[k]].sample(frac=1, random_state=seed) for k in range(3)]
    assert load(parts).fingerprint == WHOLE.fingerprint


def test_a_later_export_completes_a_row_and_pasted_files_repeat_their_header(daily):
    LOG.query("day == 5").assign(profit=None).to_csv(daily / "4b.csv", index=False)
    data = load(daily)
    assert (data.fingerprint, data.filled) == (WHOLE.fingerprint, {})
    assert "4 rows repeat another and count once, first line 2 of 5.csv" in said(data)
    (daily.parent / "all.csv").write_text("".join(map(type(daily).read_text, daily.iterdir())))
    assert load("all.csv").fingerprint == WHOLE.fingerprint


def test_a_column_that_one_file_lacks_is_filled(daily):
    LOG.query("day == 1").drop(columns="stock").to_csv(daily / "1.csv", index=False)
    data = load(daily)
    assert data.observations[:3, 0, 0].tolist() == [10, 10, 18]
    assert "'stock' is not in 1.csv" in said(data)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("3.csv", {"stock": [1, "many", 3, 4]}, "daily: At line 3 of 3.csv, 'stock' holds 'many'"),
        ("3b.csv", {"profit": 2}, "Both line 2 of 3.csv and line 2 of 3b.csv are for episode A"),
        ("3.csv", {"date": "Thursday"}, "line 2 of 3.csv, 'date' is no time"),
    ],
)
def test_errors_name_the_file_and_line(daily, name, change, message):
    LOG.query("day == 3").assign(**change).to_csv(daily / name, index=False)
    with pytest.raises(mo.InputError, match=message):
        load("daily")


def test_strangers_and_empty_patterns_are_refused(daily):
    (daily / "stores.csv").write_text("store,town\nx,Ely\n")
    with pytest.raises(mo.InputError, match=r"stores\.csv has no column"):
        load(daily)
    (daily / "stores.csv").write_text("town\nEly\n")
    with pytest.raises(mo.InputError, match=r"daily.stores\.csv: None of its first"):
        load("daily")
    with pytest.raises(mo.InputError, match="no dataset that fits this pattern"):
        load("daily/*.tsv")


@pytest.mark.parametrize("form", ["{site}/{day}.csv", "{date}/{site}.csv", "{site}_{date}.csv"])
def test_sites_that_only_the_paths_tell_apart(tmp_path, form):
    for (site, day, date), rows in LOG.groupby(["site", "day", "date"]):
        file = tmp_path / form.format(site=site, day=day, date=date)
        file.parent.mkdir(exist_ok=True)
        rows.drop(columns="site").to_csv(file, index=False)
    data = load(tmp_path, episode=None)
    assert (data.fingerprint, data.sites.tolist()) == (WHOLE.fingerprint, [0, 0, 1, 1])
    assert "2 separate logs" in said(data)


def test_tables_with_their_own_episodes_load_as_a_merge_of_them():
    relabelled = LOG.assign(stock=LOG["stock"] + 0.5)
    for tables in ([relabelled, LOG], [LOG.query("site == 'B'"), LOG.query("site == 'A'")]):
        assert load(tables).fingerprint == mo.load_dataset(list(map(load, tables))).fingerprint


@pytest.mark.filterwarnings("ignore:The mapping is")
@pytest.mark.parametrize("place", ["mapping.yaml", "daily/mapping.yaml"])
def test_a_mapping_by_the_data_is_found_also_on_the_command_line(daily, cli, place):
    (daily.parent / place).write_text(yaml.safe_dump(DAILY))
    expanded = sorted(map(str, daily.iterdir()))
    for words in (["daily"], ["daily/*"], expanded, [*expanded, f"mapping={place}"]):
        summary = json.loads(cli("inspect", *words, "--json")[1])
        assert (summary["episodes"], summary["mean_return"]) == (4, 3)
    assert f"The mapping is {daily.parent / place}" in said(mo.load_dataset("daily"))
    assert cli("convert", *expanded, "out=stored")[0] == 0
    assert mo.load_dataset("stored").identity == WHOLE.identity
    for data in ("daily/*.csv", "[*/[0-2].csv, daily/[3-5].csv]", "[d]aily/*.csv"):
        words = f"data={data}", "algo=bc", "steps=1", "engine=eager", f"out={len(data)}", "--json"
        assert json.loads(cli("train", *words)[1])["data_return"] == 3


def test_two_mappings_or_none_ask_for_one(daily):
    with pytest.raises(mo.InputError, match="pass mapping=FILE"):
        mo.load_dataset(daily)
    for folder, steps in ((daily, 2), (daily.parent, 3)):
        (folder / "mapping.yaml").write_text(yaml.safe_dump(DAILY | {"episode_steps": steps}))
    with pytest.raises(mo.InputError, match=r"Both .* Pass one as mapping"):
        mo.load_dataset(daily)
