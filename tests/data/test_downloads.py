"""Downloads, from servers of our own on the loopback address."""

import hashlib
import io
import threading
import time
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

import marl_offline as mo
from marl_offline.data.io import downloads

HOPPER = "/d4rl/gym_mujoco_v2/hopper_medium_replay-v2.hdf5"
SMAC = "/og-marl/core/smac_v1/3m.zip"
HUB_SMAC = "/datasets/InstaDeepAI/og-marl/resolve/main/core/smac_v1/3m.zip"
TOKEN = "Bearer hf_made_up"


class Handler(BaseHTTPRequestHandler):
    """Serves `files`, after the `faults` that are queued for a method."""

    def do_GET(self):
        state, start = self.server.state, int(self.headers.get("Range", "bytes=0-")[6:-1])
        state.tokens.add(self.headers["Authorization"])
        if self.command == "GET":
            state.requests.append(self.path)
            state.starts.append(start)
        fault = (state.faults.get(self.command) or [None]).pop(0)
        if fault == 429 or self.path not in state.files:
            self.send_error(fault or 404)
            return
        content = state.files[self.path]
        self.send_response(302 if state.storage else 206 if start else 200)
        for key, value in state.describe(content).items():
            self.send_header(key, value)
        if state.storage:
            self.send_header("Location", state.storage.url + self.path)
            content = b""
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", len(content) - start + state.extra_length)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[start : len(content) // 2 if fault == "cut" else None])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(describe=lambda content: {}):
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.state = SimpleNamespace(
            url=f"http://127.0.0.1:{http.server_port}", describe=describe, storage=None,
            files={}, faults={}, extra_length=0, requests=[], starts=[], tokens=set(),
        )  # fmt: skip
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http.state
        http.shutdown()


def hub_headers(content, tag=None):
    tag = tag or hashlib.sha256(content).hexdigest()
    return {"X-Repo-Commit": "0" * 40, "X-Linked-Etag": f'"{tag}"', "X-Linked-Size": len(content)}


@pytest.fixture(autouse=True)
def client(monkeypatch, tmp_path):
    """The library has a made-up token, never waits, and contacts nothing of its own accord."""
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setenv("HF_TOKEN", TOKEN.split()[1])
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 16)


@pytest.fixture
def server(monkeypatch):
    with serving() as state:
        monkeypatch.setenv("MARL_OFFLINE_MIRROR", state.url)
        yield state


@pytest.fixture
def hub(monkeypatch):
    with serving(hub_headers) as state:
        monkeypatch.delenv("MARL_OFFLINE_MIRROR")
        monkeypatch.setenv("HF_ENDPOINT", state.url)
        monkeypatch.setattr(downloads, "D4RL_HOST", f"{state.url}/d4rl")
        state.files[HUB_SMAC] = zipped_vault()
        yield state


def zipped_vault():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("any.vlt/Good/manifest.ocdbt", "whole")
    return content.getvalue()


def manifest(name):
    return (mo.download(name) / "manifest.ocdbt").read_text()


def cached_files(tmp_path):
    return [p for p in (tmp_path / "cache").rglob("*") if p.is_file() and p.suffix != ".lock"]


def test_a_name_is_downloaded_once(server, d4rl, write_hdf5, cli):
    server.files[HOPPER] = write_hdf5(d4rl).read_bytes()
    assert mo.load_dataset("d4rl:hopper-medium-replay-v2").steps == 10
    assert cli("inspect", "d4rl:hopper-medium-replay-v2")[0] == 0
    assert server.requests == [HOPPER]


@pytest.mark.parametrize(("extra", "said"), [(50, "Cannot download"), (10**16, "free")])
def test_a_broken_download_leaves_nothing(server, d4rl, write_hdf5, tmp_path, extra, said):
    server.files[HOPPER], server.extra_length = write_hdf5(d4rl).read_bytes(), extra
    with pytest.raises(mo.InputError, match=said):
        mo.download("d4rl:hopper-medium-replay-v2")
    assert not cached_files(tmp_path)
    server.extra_length = 0
    (tmp_path / "cache/d4rl/.hopper-medium-replay-v2.hdf5.0123abcd.partial").write_text("half")
    assert mo.download("d4rl:hopper-medium-replay-v2").read_bytes() == server.files[HOPPER]
    assert len(cached_files(tmp_path)) == 1


def test_a_mirror_is_retried_and_resumed_and_gets_no_token(server):
    server.files[SMAC], server.faults["GET"] = zipped_vault(), [429, "cut", 429]
    assert manifest("og-marl:smac_v1/3m/Good") == "whole"
    assert server.starts[:2] == [0, 0] and server.starts[2] == server.starts[3] > 0
    assert server.tokens == {None}


def test_a_mirror_may_be_a_folder(tmp_path):
    (file := tmp_path / f"no_mirror{SMAC}").parent.mkdir(parents=True)
    file.write_bytes(zipped_vault())
    assert manifest("og-marl:smac_v1/3m/Good") == "whole"


def test_the_hub_is_retried_and_resumed_with_the_token(hub, tmp_path):
    hub.faults = {"HEAD": [429, None, 429], "GET": [429, "cut"]}
    assert manifest("og-marl:smac_v1/3m/Good") == "whole"
    assert hub.starts[-1] > 0
    assert hub.tokens == {TOKEN}
    assert [file.name for file in cached_files(tmp_path)] == ["manifest.ocdbt"]


def test_the_hubs_storage_gets_no_token(hub):
    with serving() as hub.storage:
        hub.storage.files = hub.files
        hub.storage.url = hub.storage.url.replace("127.0.0.1", "localhost")  # another host
        assert manifest("og-marl:smac_v1/3m/Good") == "whole"
        assert (hub.tokens, hub.storage.tokens) == ({TOKEN}, {None})


def test_d4rls_host_is_retried_and_gets_no_token(hub, d4rl, write_hdf5):
    hub.files[HOPPER], hub.faults["GET"] = write_hdf5(d4rl).read_bytes(), [429]
    assert mo.load_dataset("d4rl:hopper-medium-replay-v2").steps == 10
    assert hub.tokens == {None}


@pytest.mark.parametrize(
    "tag_of",
    [
        lambda content: hashlib.sha256(content).hexdigest(),
        lambda content: hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest(),
    ],
    ids=["large", "git"],
)
def test_a_file_must_have_the_hubs_hash(hub, tmp_path, tag_of):
    hub.describe = lambda content: hub_headers(content, tag_of(b"other"))
    with pytest.raises(mo.InputError, match="does not match the host's hash"):
        mo.download("og-marl:smac_v1/3m")
    assert not cached_files(tmp_path)
    hub.describe = lambda content: hub_headers(content, tag_of(content))
    assert manifest("og-marl:smac_v1/3m/Good") == "whole"


@pytest.mark.parametrize(("faults", "said"), [([], "404"), ([429] * 20, "429")])
def test_a_refusal_of_the_hub_is_explained(hub, cli, faults, said):
    hub.faults["HEAD"] = faults
    code, _, error = cli("inspect", "og-marl:smac_v1/8m")
    assert code == 2 and said in error.partition("Cannot download")[2]


def test_minari_comes_from_the_hub(hub, make_data, tmp_path):
    folder = tmp_path / "made/toy-v0"
    mo.convert(make_data(agents=["solo"]), out=folder, format="minari")
    for file in (folder / "data").iterdir():
        remote = f"/datasets/farama-minari/group/resolve/main/task/toy-v0/data/{file.name}"
        hub.files[remote] = file.read_bytes()
    assert mo.load_dataset("minari:group/task/toy-v0").steps == 8


def test_entries_of_the_first_release_are_found(server, tmp_path):
    entries = {
        "d4rl:hopper-medium-v2": "d4rl/hopper-medium-v2.hdf5",
        "minari:D4RL/door/human-v2": "minari/D4RL/door/human-v2",
        "og-marl:og_marl/smac_v1/3m/Good": "og-marl/smac_v1/3m/3m.vlt/Good",
    }
    for name, entry in entries.items():
        (tmp_path / "cache" / entry).mkdir(parents=True)
        assert mo.download(name) == tmp_path / "cache" / entry
    assert not server.requests


@pytest.mark.parametrize(
    ("file", "names"),
    [
        ("core/smac_v1/3m", "og_marl/smac_v1/3m og_marl/smac_v1/3m.vlt core/smac_v1/3m.zip"),
        ("core/mamujoco/2ant", "mamujoco/2ant og_marl/mamujoco/2ant"),
        ("prior_work/omar/mpe/simple_tag", "mpe_omar/simple_tag prior_work/omar/mpe/simple_tag"),
        ("prior_work/omiga/smac_v1/5m_vs_6m", "smac_v1_omiga/5m_vs_6m omiga/smac_v1/5m_vs_6m"),
    ],
)
def test_og_marls_forms_of_a_name_share_one_download(server, file, names):
    server.files[f"/og-marl/{file}.zip"] = zipped_vault()
    for name in names.split():
        assert mo.download(f"og-marl:{name}") / "Good" == mo.download(f"og-marl:{name}/Good")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("kitchen-partial-v0", "kitchen/kitchen_microwave_kettle_light_slider-v0"),
        ("maze2d-large-dense-v1", "maze2d/maze2d-large-dense-v1"),
        ("maze2d-open-v0", "maze2d/maze2d-open-sparse"),
        ("walker2d-medium-replay-v0", "gym_mujoco/walker_mixed"),
        ("pen-cloned-v0", "hand_dapg/pen-demos-v0-bc-combined"),
        (
            "antmaze-large-play-v0",
            "ant_maze_new/Ant_maze_hardest-maze_noisy_multistart_True_multigoal_False_sparse",
        ),
    ],
)
def test_d4rls_names(server, d4rl, write_hdf5, name, file):
    server.files[f"/d4rl/{file}.hdf5"] = write_hdf5(d4rl).read_bytes()
    assert mo.load_dataset(f"d4rl:{name}").steps == 10


def test_error_pages_are_not_cached(server, tmp_path):
    with pytest.raises(mo.InputError, match="404"):
        mo.download("d4rl:hopper-medium-replay-v2")
    server.files[HOPPER] = server.files[SMAC] = b"<html>Sign in to this network</html>"
    for name in ("d4rl:hopper-medium-replay-v2", "og-marl:smac_v1/3m"):
        with pytest.raises(mo.InputError, match="not a"):
            mo.download(name)
    assert not cached_files(tmp_path)


def test_a_vault_is_unpacked(server, samples):
    server.files[SMAC] = (samples / "generated/vault/3hopper.zip").read_bytes()
    assert mo.load_dataset("og-marl:smac_v1/3m/Replay").steps == 582
    assert mo.load_dataset("og-marl:smac_v1/3m").steps == 582
    with pytest.raises(mo.InputError, match="Choose from: Replay"):
        mo.load_dataset("og-marl:smac_v1/3m/Good")
    assert server.requests == [SMAC]


def test_a_downloaded_zip_cannot_escape(server, tmp_path):
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
        archive.writestr("../escaped", "x")
    server.files[SMAC] = (tmp_path / "bad.zip").read_bytes()
    with pytest.raises(mo.InputError, match="escapes"):
        mo.download("og-marl:smac_v1/3m")
    assert not cached_files(tmp_path)


@pytest.mark.parametrize(("name", "steps"), [("cartpole/mixed-v0", 450), ("hopper/random-v0", 217)])
def test_minari_ids(server, samples, name, steps):
    root = samples / "generated/minari/samples"
    for file in filter(lambda path: path.is_file(), (root / name).rglob("*")):
        server.files[f"/minari/samples/resolve/main/{file.relative_to(root)}"] = file.read_bytes()
    assert mo.load_dataset(f"minari:samples/{name}").steps == steps


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("d4rl:hoper-medium-v2", "Did you mean 'hopper-medium-v2'"),
        ("og-marl:smac_v1/3m/..", "Unknown OG-MARL dataset"),
        ("minari:../up-v0", "not a Minari id"),
        ("D4RL/door/human-v2", "no dataset"),  # only a prefix asks for a download
    ],
)
def test_bad_names_send_no_request(server, name, said):
    with pytest.raises(mo.InputError, match=said):
        mo.load_dataset(name)
    assert not server.requests
