"""Loading a user's own methods. Only a path that the user gives leads here, never a saved one."""

from argparse import Namespace
from pathlib import Path

from fairseq import utils

from ..errors import ConfigError


def load_user_dir(path: str | Path) -> None:
    """As fairseq's --user-dir does. The name of this plugin stands for itself."""
    if str(path) != "deepnet_fairseq" and not Path(path).exists():
        raise ConfigError(f"--user-dir: there is no {path}")
    utils.import_user_module(Namespace(user_dir=str(path)))
