"""A run's stage `average`."""

import logging
import shlex

from ..errors import DeepnetError
from .records import Record
from .workspace import Workspace, keep_as_old

logger = logging.getLogger(__name__)


def average(space: Workspace) -> None:
    """Of the newest checkpoints, unless that is done."""
    count, done = space.plan.average, space.average_record()
    command = ["deepnet", "average", "--output", str(space.model), "--inputs"]
    if space.shell.is_dry:
        newest = shlex.join(["deepnet", "checkpoints", str(space.checkpoints), "--newest"])
        print(f"{newest} {count} | xargs -d '\\n' {shlex.join(command)}")
    elif not (_has_lost_its_inputs(space, done) or done.is_done(space.model)):
        from ..checkpoints import run_folder

        space.require(space.checkpoints, "train")
        if not (inputs := run_folder.newest(space.checkpoints, count)):
            raise DeepnetError(f"{space.checkpoints} has no whole checkpoint; run the stage train")
        if len(inputs) < count:
            space.shell.note(f"only {len(inputs)} of {count} checkpoints exist")
        keep_as_old(space.model)
        space.shell.call([*command, *map(str, inputs)])
        done.write()


def _has_lost_its_inputs(space: Workspace, done: Record) -> bool:
    """Copying a folder changes its dates, and users delete checkpoints to save space."""
    count = space.plan.average
    is_of_count = done.saved().partition("\n")[0] == str(count)
    if done.matches() or not (is_of_count and space.model.exists() and space.last.exists()):
        return False
    from ..checkpoints import run_folder

    left = run_folder.newest(space.checkpoints, count)
    if len(left) >= count or len(set(map(run_folder.update_of, [space.model, *left[:1]]))) > 1:
        return False
    logger.warning(f"{space.model} is kept, as only {len(left)} of {count} checkpoints remain")
    return True


def renew_average(space: Workspace) -> None:
    """An average whose checkpoints are gone can't be remade, and is used as it is."""
    plan = space.plan
    if space.shell.is_dry or plan.ensemble or not plan.average:
        return
    if space.model.exists() and space.last.exists() and not space.average_record().matches():
        average(space)
