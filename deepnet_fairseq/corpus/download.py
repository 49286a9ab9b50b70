"""Checked, resumable downloads."""

import hashlib
import logging
import os
import re
import ssl
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import requests
import urllib3

from ..errors import DataError
from ..files import staged, write_text
from .lines import read_lines
from .workers import progress

logger = logging.getLogger(__name__)

LOCAL_FOLDER_VARIABLE = "DEEPNET_DOWNLOADS"
_BLOCK_BYTES = 1 << 16
_RETRY = urllib3.Retry(2, backoff_factor=1, status_forcelist={429, *range(500, 600)})
_ENTRY = re.compile(r"(\S+)\s+(https?://\S+)\s+(-|md5:[\da-f]{32}|sha256:[\da-f]{64})")


@dataclass(frozen=True)
class Download:
    """One line of a list. `checksum` is "sha256:HEX", "md5:HEX", or "-" if none is published."""

    name: str
    url: str
    checksum: str

    def mismatch(self, path: Path) -> str | None:
        if self.checksum == "-":
            return None
        algorithm, _, expected = self.checksum.partition(":")
        digest = hashlib.new(algorithm)
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
        found = digest.hexdigest()
        return None if found == expected else f"its {algorithm} is {found}, not {expected}"

    def failure(self, reason: str) -> DataError:
        return DataError(
            f"cannot get {self.name}: {reason}. To supply it by hand, save {self.url} as "
            f"FOLDER/{self.name} and set {LOCAL_FOLDER_VARIABLE}=FOLDER"
        )


def read_list(path: Path) -> dict[str, Download]:
    """Lines of a name, an address and a checksum, by name."""
    downloads = {}
    for number, line in enumerate(read_lines(path), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            entry = _ENTRY.fullmatch(line.strip())
            if entry is None:
                raise DataError(f"{path}, line {number}: expected NAME URL sha256:HEX|md5:HEX|-")
            if entry[1].startswith("/") or ".." in PurePosixPath(entry[1]).parts:
                raise DataError(f"{path}, line {number}: {entry[1]} leads out of the folder")
            downloads[entry[1]] = Download(*entry.groups())
    return downloads


def fetch(download: Download, folder: Path) -> Path:
    """Put the file at `folder`/name, from there, from DEEPNET_DOWNLOADS or from its address."""
    path = folder / download.name
    if path.is_file() and download.mismatch(path) is None:
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    if download.checksum == "-":
        logger.warning(f"{download.name} has no published checksum, so it is not verified")
    if path.is_symlink():
        path.unlink()
    if local := _find_local(download):
        with staged(path) as link:
            link.symlink_to(local.resolve())
        return path
    partial = path.with_name(path.name + ".part")
    try:
        _transfer(download, partial)
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        cause = error.args[0] if isinstance(error, requests.RequestException) else error
        raise download.failure(str(getattr(cause, "reason", cause))) from None
    _version_file(partial).unlink(missing_ok=True)
    if mismatch := download.mismatch(partial):
        partial.unlink()
        raise download.failure(f"the download is wrong: {mismatch}")
    return partial.replace(path)


def _find_local(download: Download) -> Path | None:
    folder = os.environ.get(LOCAL_FOLDER_VARIABLE)
    if not folder:
        return None
    if not Path(folder).is_dir():
        raise DataError(f"{LOCAL_FOLDER_VARIABLE} is {folder}, which is not a folder")
    exact = Path(folder, download.name)
    if exact.is_file():
        if mismatch := download.mismatch(exact):
            raise download.failure(f"{exact} is wrong: {mismatch}")
        return exact
    # Several years' archives are called test.tgz, so a wrong sum here just means another file.
    flat = Path(folder, exact.name)
    return flat if flat.is_file() and download.mismatch(flat) is None else None


def _version_file(partial: Path) -> Path:
    """It holds the server's name for the version that `partial` is the start of."""
    return partial.with_name(f"{partial.name}.version")


def _transfer(download: Download, partial: Path) -> None:
    """The adapter retries a failed request. The loop resumes a cut body while the file grows."""
    with requests.Session() as session, partial.open("ab") as file:
        session.headers.update({"User-Agent": "deepnet-fairseq", "Accept-Encoding": "identity"})
        # The system's certificates include a company's own, which those of requests lack.
        session.verify = ssl.get_default_verify_paths().cafile or True
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=_RETRY))
        if (version := _version_file(partial)).is_file():
            session.headers["If-Range"] = version.read_text(encoding="utf-8")
        elif download.checksum == "-":
            # Nothing could tell whether the earlier bytes belong with the later ones.
            file.truncate(file.seek(0))
        retry, furthest = _RETRY, file.tell()
        while True:
            try:
                return _append_rest(session, download, file)
            except urllib3.exceptions.HTTPError as error:
                retry = _RETRY if file.tell() > furthest else retry.increment("GET", error=error)
                furthest = max(furthest, file.tell())
                logger.warning(f"{download.name}: {error.args[0]}; trying again")
                retry.sleep()


def _append_rest(session: requests.Session, download: Download, file: BinaryIO) -> None:
    start = file.tell()
    wanted = {"Range": f"bytes={start}-"} if start else {}
    with session.get(download.url, headers=wanted, stream=True, timeout=60) as response:
        status, sent = response.status_code, response.headers.get("Content-Range", "")
        if sent == f"bytes */{start}":
            return
        if status not in (200, 206, 416):
            raise download.failure(f"the server answered {status}")
        if not sent.startswith(f"bytes {start}-"):
            file.truncate(file.seek(0))
            if status != 200:
                raise urllib3.exceptions.ProtocolError(f"the server sent another range: {sent}")
        # If the file changes before a later request, the server then sends it whole.
        tag, version = response.headers.get("ETag", ""), _version_file(Path(file.name))
        if validator := tag if tag.startswith('"') else response.headers.get("Last-Modified"):
            session.headers["If-Range"] = validator
            write_text(version, validator)
        elif status == 200:
            session.headers.pop("If-Range", None)
            version.unlink(missing_ok=True)
        with progress(download.name, response.raw.length_remaining, unit="B") as bar:
            for block in response.raw.stream(_BLOCK_BYTES):
                bar.update(file.write(block))
    if (size := sent.partition("/")[2]).isdigit() and file.tell() < int(size):
        raise urllib3.exceptions.ProtocolError("the server sent only a part")
