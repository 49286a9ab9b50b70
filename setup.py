"""Adds the start-up hook's .pth file to the build. The metadata is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HOOK_LINE = "import _deepnet_fairseq_hook; _deepnet_fairseq_hook.install()\n"


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel takes nothing from build_lib.
        install = self.get_finalized_command("install")
        folder = Path(vars(install)["install_lib"] if self.editable_mode else self.build_lib)
        folder.mkdir(parents=True, exist_ok=True)
        # Python reads .pth files in name order, so this follows an editable install's own.
        (folder / "deepnet_fairseq_hook.pth").write_text(HOOK_LINE, encoding="utf-8")


setup(cmdclass={"build_py": BuildWithHook})
