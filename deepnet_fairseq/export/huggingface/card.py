"""An export's README.md, which the Hugging Face Hub shows as its model card."""

from importlib.metadata import version
from typing import Any

import yaml

from ...corpus.folder import DataFolder
from ...corpus.languages import identify
from ...corpus.subwords import WHOLE_WORDS
from ...corpus.text import base_language
from ...inference.exported_model import Directions
from ...inference.huggingface.modeling_mended import NOTICE

_CARD = """\
---
{metadata}---

# {name}

A translation model, trained for {updates:,} updates and exported with deepnet-fairseq {version}.

| | |
|---|---|
| Directions | {pairs} |
| Encoder | {encoder} |
| Decoder | {decoder} |
| Parameters | {parameters:,} |
| Subwords | {subwords} |
| Classes | `{model_class}` and `{tokenizer_class}` |

## Usage

    pip install torch "transformers>={transformers}" {packages}

```python
{snippet}
```

Each text is one sentence, of at most {limit:,} tokens. By default it searches with a beam of
{beam}, and a translation ends after {cap} tokens.{notes}

## Training it further

Load the model with `trust_remote_code=True`. It then takes `labels` and `DataCollatorForSeq2Seq`,
and works with `Seq2SeqTrainer`, gradient checkpointing, `resize_token_embeddings` and LoRA, whose
`target_modules` can be `q_proj`, `k_proj`, `v_proj`, `out_proj`, `fc1` and `fc2`.{stock_warning}

The tokeniser finds the tokens of `add_tokens` in a text only if it was loaded with
`split_special_tokens=False`.{target_tags}

## Checks

This folder was loaded with the Auto classes of transformers {transformers}, and compared with the
checkpoint that it came from. That says nothing of how well it translates.

{findings}
"""
_SNIPPET = """\
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

folder = {name!r}
tokenizer = AutoTokenizer.from_pretrained(folder{tokenizer_options})
model = AutoModelForSeq2SeqLM.from_pretrained(folder{model_options})

texts = ["{prefix}Your text."]
output = model.generate(**tokenizer(texts, padding=True, return_tensors="pt"){search_options})
print(tokenizer.batch_decode(output, skip_special_tokens=True))"""
_STOCK_WARNING = f"""

**Don't train or resize it as the stock class**, which loads without that argument and goes wrong
in silence there. That class translates rightly, with the default cache. As a reminder, it reports
the unexpected key `{NOTICE}`, which holds no weights. A folder that it saves
lacks the Python files, so copy them there."""
_TARGET_TAGS = " Begin each `text_target` with its language's tag."
_TRUST = ", trust_remote_code=True"


def model_card(
    name: str,
    original: Any,
    updates: int,
    exported: Any,
    folder: DataFolder,
    directions: Directions,
    has_stock_tokenizer: bool,
    findings: list[str],
) -> str:
    """`original` is our model, and `exported` the one that was loaded from `folder`."""
    languages = sorted({language for pair in directions for language in pair.split("-")})
    metadata = {
        "library_name": "transformers",
        "pipeline_tag": "translation",
        "language": sorted({str(found.language) for found in map(identify, languages) if found}),
    }
    # A subword model's kind is its package's name.
    packages = [] if folder.manifest.subword == WHOLE_WORDS else [folder.manifest.subword]
    if not has_stock_tokenizer:
        packages += ["sacremoses"] + ["rjieba"] * ("zh" in map(base_language, languages))
    has_stock_model = exported.config.model_type != "deepnet"
    notes = ""
    if len(directions) > 1:
        notes += " For another direction, change the languages in the code."
    if not (has_stock_model and has_stock_tokenizer):
        notes += " `trust_remote_code` runs the Python files in this folder."
    return _CARD.format(
        metadata=yaml.safe_dump(metadata),
        name=name,
        updates=updates,
        version=version("deepnet-fairseq"),
        transformers=version("transformers"),
        pairs=", ".join(directions),
        encoder=_described(original.encoder),
        decoder=_described(original.decoder),
        parameters=sum(parameter.numel() for parameter in original.parameters()),
        subwords=folder.manifest.subword + ", lower-cased" * folder.manifest.lowercase,
        model_class=type(exported).__name__,
        tokenizer_class="MarianTokenizer" if has_stock_tokenizer else "DeepnetTokenizer",
        packages=" ".join(packages),
        snippet=_snippet(name, directions, has_stock_model, has_stock_tokenizer),
        limit=original.encoder.max_positions(),
        beam=exported.generation_config.num_beams,
        cap=exported.generation_config.max_length - 2,
        notes=notes,
        target_tags=_TARGET_TAGS * (has_stock_tokenizer and any(t for _, t in directions.values())),
        stock_warning=_STOCK_WARNING * hasattr(exported, NOTICE),
        findings="\n".join(f"- {finding}" for finding in findings),
    )


def _described(stack: Any) -> str:
    spec, combination = stack.spec, stack.stamp["layer_combination"]
    return (
        f"depth {spec.depth}, width {spec.width}, {spec.heads} heads, "
        f"{len(stack.dictionary):,} symbols, trained as {stack.stamp['residual_scheme']}"
        + f" with the layer combination {combination}" * (combination != "none")
        + "".join(f", {name}={value}" for name, value in spec.block.modern_parts().items())
    )


def _snippet(
    name: str, directions: Directions, has_stock_model: bool, has_stock_tokenizer: bool
) -> str:
    pair, (source_tags, target_tags) = next(iter(directions.items()))
    # AutoTokenizer also reads the model's configuration, and would ask before it runs our class.
    tokenizer_options = "" if has_stock_tokenizer and has_stock_model else _TRUST
    search_options = ""
    if len(directions) > 1 and not has_stock_tokenizer:
        tokenizer_options += ', source_lang="{}", target_lang="{}"'.format(*pair.split("-"))
    if len(directions) > 1 and target_tags:
        # The first id of a target is its tag, in a tokeniser of either class.
        text = target_tags[0] if has_stock_tokenizer else ""
        search_options = f', forced_bos_token_id=tokenizer(text_target="{text}").input_ids[0]'
    return _SNIPPET.format(
        name=name,
        tokenizer_options=tokenizer_options,
        model_options="" if has_stock_model else _TRUST,
        prefix="".join(source_tags) if has_stock_tokenizer else "",
        search_options=search_options,
    )
