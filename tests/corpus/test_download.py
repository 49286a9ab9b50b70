import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support.commands import ROOT, refusal, run

from deepnet_fairseq.corpus.download import read_list

CONTENT = bytes(range(256)) * 400
SUM = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"


class Handler(BaseHTTPRequestHandler):
    """/whole serves the file, /cut drops the connection every 40,000 bytes, /deaf ignores Range."""

    def do_GET(self):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(start)
        if self.path == "/absent":
            self.send_error(404)
            return
        start = 0 if self.path == "/deaf" else start
        self.send_response(416 if start >= len(CONTENT) else 206 if start else 200)
        if start >= len(CONTENT):
            self.send_header("Content-Range", f"bytes */{len(CONTENT)}")
        self.send_header("Content-Length", str(len(CONTENT[start:])))
        self.end_headers()
        self.wfile.write(CONTENT[start : start + 40_000 if self.path == "/cut" else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.starts = []
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def download(server, tmp_path):
    def attempt(route, checksum=SUM, runner=run, name="set/file", **env):
        url = f"http://127.0.0.1:{server.server_port}/{route}"
        (tmp_path / "list").write_text(f"# name, address, sum\n{name} {url} {checksum}\n")
        command = f"deepnet download --list list --out out {name}"
        return runner(command, cwd=tmp_path, env={"no_proxy": "127.0.0.1", **env})

    return attempt


def test_a_cut_connection_resumes_and_a_rerun_asks_for_nothing(download, server, tmp_path):
    download("cut")
    download("cut")
    assert server.starts == [0, 40_000, 80_000]
    assert (tmp_path / "out/set/file").read_bytes() == CONTENT


@pytest.mark.parametrize(("route", "have"), [("whole", 500), ("whole", None), ("deaf", 500)])
def test_an_earlier_runs_part_is_completed(route, have, download, server, tmp_path):
    (tmp_path / "out/set").mkdir(parents=True)
    (tmp_path / "out/set/file.part").write_bytes(CONTENT[:have])
    download(route, f"md5:{hashlib.md5(CONTENT).hexdigest()}")
    assert server.starts == [len(CONTENT[:have])]
    assert (tmp_path / "out/set/file").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("route", "checksum", "cause"),
    [("whole", "md5:" + "0" * 32, "its md5 is"), ("absent", SUM, "answered 404")],
)
def test_a_failure_names_the_file_and_the_way_by_hand(route, checksum, cause, download, tmp_path):
    line = download(route, checksum, refusal)
    assert "set/file" in line and cause in line and "DEEPNET_DOWNLOADS=FOLDER" in line
    assert not (tmp_path / "out/set/file").exists()


@pytest.mark.parametrize("place", ["set/file", "file"])
def test_the_local_folder_is_searched_first(place, download, server, tmp_path):
    (tmp_path / "local/set").mkdir(parents=True)
    (tmp_path / "local" / place).write_bytes(CONTENT)
    download("absent", DEEPNET_DOWNLOADS="local")
    assert server.starts == [] and (tmp_path / "out/set/file").read_bytes() == CONTENT


def test_a_wrong_local_file_is_refused_and_kept(download, tmp_path):
    (tmp_path / "local/set").mkdir(parents=True)
    (tmp_path / "local/set/file").write_text("mine")
    assert "local/set/file is wrong" in download("whole", SUM, refusal, DEEPNET_DOWNLOADS="local")
    assert (tmp_path / "local/set/file").read_text() == "mine"


def test_a_name_cannot_leave_the_folder(download):
    assert "leads out of the folder" in download("whole", SUM, refusal, name="../file")


def test_the_projects_own_list_is_well_formed():
    assert read_list(ROOT / "examples/downloads.txt")["wmt13/test.tgz"].checksum.startswith("md5:")
