"""Downloads, from a server of our own on the loopback address."""

import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

import marl_offline as mo

HOPPER = "/d4rl/gym_mujoco_v2/hopper_medium_replay-v2.hdf5"
SMAC = "/og-marl/core/smac_v1/3m.zip"


@pytest.fixture
def server(monkeypatch):
    state = SimpleNamespace(files={}, requests=[], extra_length=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            if self.path not in state.files:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Length", len(state.files[self.path]) + state.extra_length)
            self.end_headers()
            self.wfile.write(state.files[self.path])

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        monkeypatch.setenv("MARL_OFFLINE_MIRROR", f"http://127.0.0.1:{http.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield state
        http.shutdown()


def cached_files(tmp_path):
    return [p for p in (tmp_path / "cache").rglob("*") if p.is_file() and p.suffix != ".lock"]


def test_a_name_is_downloaded_once(server, d4rl, write_hdf5, cli):
    server.files[HOPPER] = write_hdf5(d4rl).read_bytes()
    assert mo.load_dataset("d4rl:hopper-medium-replay-v2").steps == 10
    assert cli("inspect", "d4rl:hopper-medium-replay-v2")[0] == 0
    assert server.requests == [HOPPER]


@pytest.mark.parametrize(("extra", "said"), [(50, "stopped after"), (10**16, "free")])
def test_a_broken_download_leaves_nothing(server, d4rl, write_hdf5, tmp_path, extra, said):
    server.files[HOPPER], server.extra_length = write_hdf5(d4rl).read_bytes(), extra
    with pytest.raises(mo.InputError, match=said):
        mo.download("d4rl:hopper-medium-replay-v2")
    assert not cached_files(tmp_path)
    server.extra_length = 0
    (tmp_path / "cache/d4rl/.hopper-medium-replay-v2.hdf5.0123abcd.partial").write_text("half")
    assert mo.download("d4rl:hopper-medium-replay-v2").read_bytes() == server.files[HOPPER]
    assert len(cached_files(tmp_path)) == 1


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
