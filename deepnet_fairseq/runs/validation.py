"""Whether training will find its validation sets, known before hours of preparing."""

from ..corpus.folder import MANIFEST
from ..errors import ConfigError
from .plan import Plan
from .words import flag_names, split_flags


def require_validation_sets(plan: Plan, may_prepare: bool) -> None:
    """fairseq loads them even under --disable-validation, so that flag is no way round."""
    has_data = (plan.data / MANIFEST).is_file()
    if may_prepare and plan.prepare and (plan.has_other_data() or not has_data):
        sets = {"train", *(test.name for test in plan.evaluations)} - {"valid"}
        sets |= {"valid"} if flag_names(plan.prepare) & {"--valid", "--hold-out-valid"} else set()
        # PREPARE_FLAGS can add test sets that the recipe doesn't score.
        if "--test" in flag_names(plan.prepare):
            sets |= {"test", *(word.partition("=")[0] for word in plan.prepare if "=" in word)}
    elif has_data:
        sets = {path.name.partition(".")[0] for path in plan.data.glob("*.idx")}
    else:
        # The stages themselves say that there is no data.
        return
    wanted = split_flags(plan.train, "--valid-subset", "?")[0].get("--valid-subset")
    for name in (wanted or "valid").split(","):
        if name not in sets:
            remedy = "give VALID=... or 'PREPARE_FLAGS=--hold-out-valid N'"
            if name != "valid":
                remedy = "name another with --valid-subset"
            raise ConfigError(
                f"training needs the validation set {name}, which the data lacks; {remedy}"
            )
