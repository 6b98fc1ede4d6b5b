import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from ctxexp.datasets import download
from ctxexp.errors import InputError


@pytest.fixture
def server(monkeypatch):
    """A local server that answers with each of `failures` in turn, and then with `content`."""
    monkeypatch.setattr(download, "RETRY_DELAYS", (0, 0, 0))
    state = SimpleNamespace(content=b"content", failures=[], request_count=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.request_count += 1
            failure = state.failures.pop(0) if state.failures else None
            if isinstance(failure, int):
                self.send_error(failure)
            elif failure != "disconnect":
                self.send_response(200)
                self.send_header("Content-Length", str(len(state.content)))
                self.end_headers()
                self.wfile.write(state.content[: 3 if failure == "truncate" else None])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=[0.01], daemon=True).start()
        state.url = f"http://127.0.0.1:{http_server.server_port}"
        yield state
        http_server.shutdown()


def make_archive(tmp_path, archive_format):
    (tmp_path / "source/jpg").mkdir(parents=True)
    (tmp_path / "source/jpg/1.jpg").write_bytes(bytes(range(256)))
    return Path(shutil.make_archive(tmp_path / "archive", archive_format, tmp_path / "source")).read_bytes()


@pytest.mark.parametrize("failures", [[503], [429, 500], ["disconnect"], ["truncate", "disconnect", 502]])
def test_download_retries_transient_failures(server, tmp_path, failures):
    server.failures = list(failures)
    download.download([f"{server.url}/a.gif"], None, tmp_path / "set", "remedy")
    assert (tmp_path / "set/a.gif").read_bytes() == b"content" and server.request_count == len(failures) + 1


@pytest.mark.parametrize(("status", "request_count"), [(503, 4), (404, 1)])
def test_download_stops_on_persistent_failure(server, tmp_path, status, request_count):
    server.failures = [status] * 9
    with pytest.raises(InputError, match=f"download failed \\({status}.*; remedy$"):
        download.download([f"{server.url}/a.gif"], None, tmp_path / "set", "remedy")
    assert server.request_count == request_count and not (tmp_path / "set").exists()


@pytest.mark.parametrize(
    ("archive_format", "name"),
    [
        ("gztar", "a.tar.gz"),
        ("bztar", "a.tar.bz2"),
        ("xztar", "a.txz"),
        ("tar", "a.TAR"),
        ("zip", "a.zip?dl=1"),
        ("zip", "get"),
        ("gztar", "get?id=3"),
    ],
)
def test_download_unpacks_archives(server, tmp_path, archive_format, name):
    server.content = make_archive(tmp_path, archive_format)
    download.download([f"{server.url}/{name}"], None, tmp_path / "set", "remedy")
    assert [path.name for path in (tmp_path / "set").rglob("*")] == ["jpg", "1.jpg"]


@pytest.mark.parametrize("name", ["a.tar.gz", "a.zip"])
def test_damaged_archive_does_not_block_later_download(server, tmp_path, name):
    content = make_archive(tmp_path, "zip" if name == "a.zip" else "gztar")
    for server.content in (content[:200], b"<html>Sign in</html>"):
        with pytest.raises(InputError, match="download failed"):
            download.download([f"{server.url}/{name}"], None, tmp_path / "set", "remedy")
    server.content = content
    download.download([f"{server.url}/{name}"], None, tmp_path / "set", "remedy")
    assert (tmp_path / "set/jpg/1.jpg").exists()
