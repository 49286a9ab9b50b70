"""Checked, resumable downloads."""

import hashlib
import http.client
import logging
import os
import re
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ..errors import DataError
from ..files import staged
from .lines import read_lines
from .workers import progress

logger = logging.getLogger(__name__)

LOCAL_FOLDER_VARIABLE = "DEEPNET_DOWNLOADS"
_BLOCK_BYTES = 1 << 20
# Tries in a row that bring no new byte.
_IDLE_TRIES = 3
_ENTRY = re.compile(r"(\S+)\s+(https?://\S+)\s+(-|md5:[\da-f]{32}|sha256:[\da-f]{64})")


@dataclass(frozen=True)
class Download:
    name: str
    url: str
    # "sha256:HEX", "md5:HEX", or "-" where none is published.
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
    _transfer(download, partial)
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


def _transfer(download: Download, partial: Path) -> None:
    partial.touch()
    furthest, idle_tries = partial.stat().st_size, 0
    while True:
        try:
            _request_rest(download, partial)
            return
        except urllib.error.HTTPError as error:
            if error.code == http.client.REQUESTED_RANGE_NOT_SATISFIABLE and partial.stat().st_size:
                if error.headers.get("Content-Range") == f"bytes */{partial.stat().st_size}":
                    return
                partial.write_bytes(b"")
            elif error.code < http.client.INTERNAL_SERVER_ERROR:
                raise download.failure(f"the server answered {error.code}") from None
            reason = f"the server answered {error.code}"
        except (OSError, http.client.HTTPException) as error:
            reason = str(getattr(error, "reason", error))
        size = partial.stat().st_size
        furthest, idle_tries = (size, 0) if size > furthest else (furthest, idle_tries + 1)
        if idle_tries == _IDLE_TRIES:
            raise download.failure(reason)
        logger.warning(f"{download.name}: {reason}; trying again")
        time.sleep(idle_tries)


def _request_rest(download: Download, partial: Path) -> None:
    start = partial.stat().st_size
    request = urllib.request.Request(download.url, headers={"User-Agent": "deepnet-fairseq"})
    if start:
        request.add_header("Range", f"bytes={start}-")
    with urllib.request.urlopen(request, timeout=60) as response:
        resumed = response.status == http.client.PARTIAL_CONTENT
        expected, received = response.length, 0
        with (
            partial.open("ab" if resumed else "wb") as file,
            progress(download.name, expected, unit="B") as bar,
        ):
            while block := response.read1(_BLOCK_BYTES):
                received += file.write(block)
                bar.update(len(block))
    if expected is not None and received < expected:
        raise ConnectionError("the connection was cut")
