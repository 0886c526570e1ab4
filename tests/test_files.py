"""Writes that are killed, run out of room or meet each other."""

import errno
import resource
import shutil
from contextlib import contextmanager

import pytest
from toys import BANDIT

import marl_offline as mo
from marl_offline.files import atomic, write_text
from marl_offline.training.runs.board import Board


@contextmanager
def room_for(size):
    """No file can grow beyond `size` bytes, as on a disk that fills up."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("kind", ["marl-offline", "minari"])
def test_a_dataset_that_lacks_room_is_never_published(tmp_path, kind):
    data = mo.from_arrays(
        [[0.5] * 9] * 301, [0] * 300, [1] * 300, lengths=[300], action_space={"discrete": 2}
    )
    mo.convert(data, tmp_path / "whole", format=kind)
    largest = max(path.stat().st_size for path in (tmp_path / "whole").rglob("*"))
    for size in (0, largest // 10, largest // 2, largest - 1):
        with pytest.raises(OSError) as failure, room_for(size):
            mo.convert(data, tmp_path / "cut", format=kind)
        assert (failure.value.errno, failure.value.filename) == (errno.EFBIG, f"{tmp_path}/cut")
        assert [path.name for path in tmp_path.iterdir()] == ["whole"]


def test_a_full_disk_names_the_log_and_is_not_blamed_on_a_zip(tmp_path):
    BANDIT.save(tmp_path / "data")
    archive = shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data")
    assert mo.load_dataset(archive).steps == BANDIT.steps
    with pytest.raises(mo.InputError, match=r"data\.zip: .*too large"), room_for(9):
        mo.load_dataset(archive)
    with pytest.raises(OSError, match="tfevents"), room_for(9):
        Board(tmp_path / "board", [])


def test_a_write_removes_what_killed_writers_of_its_own_path_left(tmp_path):
    (tmp_path / ".v[1].0123abcd.partial/data").mkdir(parents=True)
    (tmp_path / ".v[1].4567abcd.partial").touch()
    (tmp_path / ".v[1].5.0123abcd.partial").touch()
    write_text(tmp_path / "v[1]", "new")
    assert {path.name for path in tmp_path.iterdir()} == {"v[1]", ".v[1].5.0123abcd.partial"}


def test_of_two_writers_of_one_path_only_one_publishes(tmp_path):
    with pytest.raises(mo.InputError, match="Another process"), atomic(tmp_path / "data") as first:
        first.mkdir()
        BANDIT.save(tmp_path / "data")
        (first / "rewards.npy").touch()
    assert mo.load_dataset(tmp_path / "data").fingerprint == BANDIT.fingerprint
    assert len(list(tmp_path.iterdir())) == 1


def test_a_linked_folder_is_filled_and_the_current_one_is_refused(tmp_path, monkeypatch):
    for name in ("large_disk", "here"):
        (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to("large_disk")
    BANDIT.save(tmp_path / "link")
    assert (tmp_path / "large_disk/dataset.json").is_file()
    monkeypatch.chdir(tmp_path / "here")
    with pytest.raises(mo.InputError, match="current folder"):
        BANDIT.save(".")


@pytest.mark.parametrize("verb", ["load_dataset", "train", "finetune"])
def test_a_tilde_without_its_slash_is_a_missing_path(verb):
    with pytest.raises(mo.InputError, match="There is no"):
        getattr(mo, verb)("~data/x")
