import hashlib
import time
from unittest import mock

import pytest
from support.commands import ROOT, refusal, run
from support.server import Handler, serving

from deepnet_fairseq.corpus.download import Download, fetch, read_list

CONTENT = bytes(range(256)) * 400
SUM = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"


@pytest.fixture
def server():
    with serving(CONTENT) as running:
        yield running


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


@pytest.mark.parametrize(("route", "have"), [("whole", 500), ("whole", None), ("no-range", 500)])
def test_an_earlier_runs_part_is_completed(route, have, download, server, tmp_path):
    (tmp_path / "out/set").mkdir(parents=True)
    (tmp_path / "out/set/file.part").write_bytes(CONTENT[:have])
    download(route, f"md5:{hashlib.md5(CONTENT).hexdigest()}")
    assert server.starts == [len(CONTENT[:have])]
    assert (tmp_path / "out/set/file").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("route", "have", "starts"),
    [
        ("wrong-range", CONTENT[:500], [500, 0]),
        ("short-range", CONTENT[:500], [500, 60_500]),
        ("whole", CONTENT + b"more", [len(CONTENT) + 4, 0]),
        ("replaced", b"", [0, 40_000]),
    ],
    ids=["wrong range", "short range", "part too long", "file replaced"],
)
def test_only_the_right_bytes_are_joined(route, have, starts, download, server, tmp_path):
    (tmp_path / "out/set").mkdir(parents=True)
    (tmp_path / "out/set/file.part").write_bytes(have)
    (tmp_path / "out/set/file.part.version").write_text('"new"')
    download(route, "-")
    assert server.starts == starts
    assert (tmp_path / "out/set/file").read_bytes() == CONTENT


@pytest.mark.parametrize("route", ["cut", "dated", "unversioned"])
def test_a_file_that_changed_between_two_runs_is_fetched_anew(route, server, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    wanted = Download("file", f"http://127.0.0.1:{server.server_port}/{route}", "-")
    with mock.patch("urllib3.Retry.sleep", side_effect=KeyboardInterrupt):
        pytest.raises(KeyboardInterrupt, fetch, wanted, tmp_path)
    assert (tmp_path / "file.part").stat().st_size == 40_000
    server.content, server.version = CONTENT[::-1][:30_000] * 2, "newer"
    assert fetch(wanted, tmp_path).read_bytes() == server.content
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_busy_server_is_given_the_time_that_it_asks_for(server, tmp_path, monkeypatch):
    pauses = []
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(time, "sleep", pauses.append)
    path = fetch(Download("file", f"http://127.0.0.1:{server.server_port}/busy", SUM), tmp_path)
    assert pauses == [1] and path.read_bytes() == CONTENT


def test_the_environments_proxy_is_used(server, tmp_path, monkeypatch):
    address = f"http://127.0.0.1:{server.server_port}"
    paths = []
    monkeypatch.setattr(Handler, "log_request", lambda self, *_: paths.append(self.path))
    monkeypatch.setenv("http_proxy", address)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("NO_PROXY", "")
    fetch(Download("file", f"{address}/whole", SUM), tmp_path)
    # A proxy is sent the whole address, and a server only the path.
    assert paths == [f"{address}/whole"]


@pytest.mark.parametrize(
    ("route", "checksum", "cause"),
    [
        ("whole", "md5:" + "0" * 32, "its md5 is"),
        ("absent", SUM, "answered 404"),
        ("broken", SUM, "too many 500"),
        ("no-body", SUM, "Connection broken"),
    ],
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
