"""A run's stages `download` and `prepare`, which all its models share."""

from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from ..corpus.folder import MANIFEST
from ..errors import DeepnetError
from ..files import locked
from .plan import Plan, checksum
from .records import StageRecord
from .shell import Shell
from .stage import Stage


class Download(Stage):
    """Nothing says what a recipe's own MAKE_CORPUS writes, so that always runs."""

    def __init__(self, plan: Plan) -> None:
        folder = plan.root / "downloads"
        command = ["deepnet", "download", "--list", plan.download_list, "--out", str(folder)]
        super().__init__(plan, plan.make_corpus or command + plan.downloads, folder, plan.downloads)

    @cached_property
    def record(self) -> StageRecord:
        plan, listed = self.plan, checksum(Path(self.plan.download_list))
        return StageRecord(plan.root, plan.root / "download.done", plan.downloads, [listed])

    def run(self, shell: Shell) -> None:
        if self.plan.make_corpus:
            shell.call(self.command)
        else:
            super().run(shell)


class Prepare(Stage):
    def __init__(self, plan: Plan) -> None:
        if not plan.prepare:
            raise DeepnetError("the recipe needs your corpus; give TRAIN=...")
        super().__init__(plan, plan.prepare, plan.data, [MANIFEST])
        self.record = plan.data_record

    def _invalidate(self, shell: Shell) -> None:
        with ExitStack() as models:
            if self.plan.restart and self.plan.has_other_data():
                for lock in self.plan.root.glob("*/lock"):
                    models.enter_context(locked(lock, f"{lock.parent} is still using the data"))
            self._claim(self.record, self.output, shell)
