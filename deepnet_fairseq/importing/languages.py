"""The options of the task that gives an imported model its directions and dictionaries."""

import logging
from pathlib import Path

from ..checkpoints.fingerprint import Fingerprint
from ..checkpoints.flags import MULTILINGUAL, Options
from ..errors import CheckpointError, ConfigError, DataError
from .reading import Foreign

logger = logging.getLogger(__name__)

Direction = tuple[str, str]

_TAG_OPTIONS = ("encoder_langtok", "decoder_langtok", "lang_tok_replacing_bos_eos")


def task_options(foreign: Foreign, data: Path, asked: Direction | None) -> Options:
    """No path is among them, so the result's dictionaries are always those of its data folder."""
    task = foreign.task.get("_name") or foreign.task.get("task") or "translation"
    if task == "translation":
        source, target = _direction(foreign, data, asked)
        return {"source_lang": source, "target_lang": target}
    if task != MULTILINGUAL:
        raise CheckpointError(f"its --task {task} is neither translation nor {MULTILINGUAL}")
    if asked:
        raise ConfigError("a multilingual checkpoint names its directions; drop --source-lang")
    return _multilingual(foreign.task, data)


def _direction(foreign: Foreign, data: Path, asked: Direction | None) -> Direction:
    saved = foreign.task.get("source_lang"), foreign.task.get("target_lang")
    if (fingerprint := Fingerprint.saved_in(foreign.state)) and fingerprint.directions:
        saved = fingerprint.directions[0][0], fingerprint.directions[0][1]
    # With a joint dictionary, nothing later would notice.
    if asked == saved[::-1] != saved:
        raise CheckpointError(f"it translates {saved[0]} into {saved[1]}, and not the reverse")
    if all(saved):
        return asked or (str(saved[0]), str(saved[1]))
    # fairseq took it from names such as train.en-de.en.bin, and did not save it.
    pairs = {path.name.split(".")[1] for path in data.glob("*.*-*.*")}
    pairs = {pair for pair in pairs if pair.count("-") == 1}
    if asked:
        if pairs == {"-".join(asked[::-1])}:
            logger.warning(
                f"the checkpoint records no direction, so if it was trained on {data} it "
                f"translates {pairs.pop()}, the reverse of --source-lang and --target-lang"
            )
        return asked
    if len(pairs) != 1:
        raise DataError(
            f"neither the checkpoint nor {data} tells the direction; "
            "give --source-lang and --target-lang"
        )
    source, target = pairs.pop().split("-")
    return source, target


def _multilingual(saved: Options, data: Path) -> Options:
    if "mono_dae" in (saved.get("extra_data") or ()):
        raise CheckpointError("its --extra-data mono_dae adds a token that translation lacks")
    options = {"task": MULTILINGUAL} | {
        name: saved.get(name)
        for name in ("lang_pairs", "langs", "lang_tok_style", "langtoks_specs", *_TAG_OPTIONS)
    }
    if saved.get("lang_dict"):
        # The order of that file's lines gives the tags their ids.
        file = data / Path(saved["lang_dict"]).name
        if not file.is_file():
            raise DataError(f"the checkpoint was trained with --lang-dict; copy that to {file}")
        options["langs"] = file.read_text(encoding="utf-8-sig").split()
    implied = [options["encoder_langtok"], "tgt" if options["decoder_langtok"] else None]
    if (tags := (saved.get("langtoks") or {}).get("main", implied)) != implied:
        # fairseq evaluates this flag's text, so it is written anew from strings alone.
        options["langtoks"] = repr({"main": tuple(str(tag) if tag else None for tag in tags)})
    return options
