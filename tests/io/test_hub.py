"""Downloads and repositories, from a server of the test's own."""

import hashlib
import http.client
import http.server
import io
import json
import pickle
import threading
import urllib.error
import zipfile

import pytest

import steppe
from steppe import hub
from steppe.hub import _cache, _progress, _repositories


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path not in self.server.files:
            return self.send_error(404)
        body, headers = self.server.files[self.path]
        self.send_response(200)
        for name, value in (headers or {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Stands in for GitHub too."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = {}, []
        address = f"http://127.0.0.1:{server.server_port}"

        def publish(path, body, headers=None):
            server.files[path] = body, headers
            return address + path

        server.publish = publish
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.delenv("GITHUB_TOKEN", raising=False)
        monkeypatch.setattr(_repositories, "_SITE", address)
        monkeypatch.setattr(_repositories, "_API", address)
        monkeypatch.setattr(_cache, "_chosen", str(tmp_path / "hub"))
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


def weights():
    stream = io.BytesIO()
    steppe.save({"w": steppe.arange(3)}, stream)
    return stream.getvalue()


def zipped(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return stream.getvalue()


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_the_folder_is_pytorchs(monkeypatch, tmp_path):
    theirs = pytest.importorskip("torch.hub")
    monkeypatch.setattr(_cache, "_chosen", None)
    monkeypatch.delenv("TORCH_HOME", raising=False)
    for variable in "HOME", "XDG_CACHE_HOME", "TORCH_HOME":
        monkeypatch.setenv(variable, str(tmp_path / variable))
        assert hub.get_dir() == theirs.get_dir()
    hub.set_dir(tmp_path)
    assert hub.get_dir() == str(tmp_path)


def test_weights_are_downloaded_once(site, tmp_path):
    body = weights()
    name = f"net-{hashlib.sha256(body).hexdigest()[:8]}.pth"
    url = site.publish(f"/models/{name}?v=1", body)
    for _ in range(2):
        assert hub.load_state_dict_from_url(url, check_hash=True)["w"].tolist() == [0, 1, 2]
    assert len(site.requests) == 1 and files_in(tmp_path) == [f"hub/checkpoints/{name}"]


@pytest.mark.parametrize(
    ("body", "headers", "error", "message"),
    [
        (b"other bytes", None, RuntimeError, "invalid hash"),
        (b"short", {"Content-Length": 100}, RuntimeError, "5 of its 100 bytes"),
        (b"9\r\nshort", {"Transfer-Encoding": "chunked"}, http.client.IncompleteRead, None),
        (None, None, urllib.error.HTTPError, "404"),
    ],
)
def test_a_failed_download_changes_nothing(site, tmp_path, body, headers, error, message):
    url = site.publish("/net-0123abcd.pth", body, headers)
    if body is None:
        site.files.clear()
    (tmp_path / "old").write_text("kept")
    with pytest.raises(error, match=message):
        hub.load_state_dict_from_url(url, check_hash=True)
    with pytest.raises(error, match=message):
        hub.download_url_to_file(url, tmp_path / "old", "0123abcd", progress=False)
    assert files_in(tmp_path) == ["old"] and (tmp_path / "old").read_text() == "kept"


@pytest.mark.parametrize("name", ["../out.pth", "/out.pth", "..", "", "a\\b"])
def test_a_name_cannot_leave_the_folder(site, tmp_path, name):
    with pytest.raises(ValueError, match="without folders"):
        hub.load_state_dict_from_url(site.publish("/a.pth", weights()), file_name=name)
    assert not site.requests and not files_in(tmp_path)


def test_weights_inside_an_archive(site, tmp_path):
    url = site.publish("/a.zip", zipped({"../../inner.pth": weights()}))
    assert hub.load_state_dict_from_url(url, tmp_path / "a" / "b")["w"].tolist() == [0, 1, 2]
    assert all(name.startswith("a/b/") for name in files_in(tmp_path))


def test_the_bar_that_needs_no_tqdm():
    with _progress.Bar(total=5, unit="B") as bar:
        bar.update(2)
    assert bar.n == 2 and list(_progress.Bar("ab", disable=True)) == ["a", "b"]


HUBCONF = '''
dependencies = ["json"]
def line(width, bias=True):
    """A linear layer."""
    import steppe
    return steppe.nn.Linear(width, 1, bias)
def _private(): pass
'''


def publish_repository(site, members=None):
    branch = json.dumps([{"name": "main", "commit": {"sha": "abc123"}}]).encode()
    site.publish("/ann/nets/tree/main/", b"")
    site.publish("/repos/ann/nets/branches?per_page=100&page=1", branch)
    site.publish("/repos/ann/nets/branches?per_page=100&page=2", b"[]")
    site.publish("/repos/ann/nets/tags?per_page=100&page=1", b"[]")
    for ref in "main", "fed987":
        site.publish(f"/ann/nets/zipball/{ref}", zipped(members or {"top/hubconf.py": HUBCONF}))


def test_a_local_folder(tmp_path):
    (tmp_path / "hubconf.py").write_text(HUBCONF)
    assert hub.load(tmp_path, "line", 3, source="local", bias=False).weight.shape == (1, 3)
    with pytest.raises(RuntimeError, match="no function 'curve'"):
        hub.load(tmp_path, "curve", source="local")
    (tmp_path / "hubconf.py").write_text(HUBCONF.replace("json", "not_installed"))
    with pytest.raises(RuntimeError, match="missing dependencies: not_installed"):
        hub.load(tmp_path, "line", 3, source="local")


def test_a_repository_runs_only_once_it_is_trusted(site, monkeypatch):
    publish_repository(site)
    answers = ["", "y", "n"]
    monkeypatch.setattr("builtins.input", lambda _: answers.pop(0))
    with pytest.raises(RuntimeError, match="untrusted"):
        hub.list("ann/nets")
    assert not any("zipball" in path for path in site.requests)
    assert hub.list("ann/nets") == ["line"]
    site.requests.clear()
    assert hub.help("ann/nets", "line") == "A linear layer." and not site.requests
    assert hub.load("ann/nets:main", "line", 2, force_reload=True).in_features == 2
    with pytest.raises(RuntimeError, match="untrusted"):
        hub.list("ann/nets", trust_repo=False)
    assert not answers


def test_a_forks_commit_is_refused(site):
    publish_repository(site)
    with pytest.raises(ValueError, match="may be a fork's"):
        hub.list("ann/nets:fed987", trust_repo=True)
    assert hub.list("ann/nets:fed987", skip_validation=True) == ["line"]


@pytest.mark.parametrize("name", ["nets", "../x/y", "ann/..", "ann/nets:../../x"])
def test_bad_names_of_repositories(site, name):
    with pytest.raises(ValueError, match="owner/name"):
        hub.list(name, trust_repo=True)


def test_an_archive_cannot_leave_its_folder(site, tmp_path):
    publish_repository(site, {"top/hubconf.py": HUBCONF, "top/../../../out.py": ""})
    with pytest.raises(ValueError, match="outside its folder"):
        hub.list("ann/nets", trust_repo=True)
    assert files_in(tmp_path) == ["hub/trusted_list"]


class Payload:
    def __reduce__(self):
        return print, ("it ran",)


def test_a_download_runs_code_only_if_allowed(site, capsys):
    file = io.BytesIO()
    steppe.save(Payload(), file)
    url = site.publish("/net.pth", file.getvalue())
    with pytest.raises(pickle.UnpicklingError, match="weights_only"):
        steppe.hub.load_state_dict_from_url(url)
    assert "it ran" not in capsys.readouterr().out
    steppe.hub.load_state_dict_from_url(url, weights_only=False)
    assert "it ran" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["net.pth", "net-.pth"])
def test_a_name_without_a_hash_cannot_be_checked(site, name):
    url = site.publish(f"/{name}", weights())
    with pytest.warns(UserWarning, match="no hash"):
        steppe.hub.load_state_dict_from_url(url, check_hash=True)
