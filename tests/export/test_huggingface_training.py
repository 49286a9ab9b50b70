"""Hugging Face exports as models that people train further."""

import pytest
import torch
from support.commands import run, train
from support.corpus import pairs
from support.huggingface import LAST, LEARNED, SHORT, classes, export, sample
from torch.nn.functional import cross_entropy

from deepnet_fairseq.checkpoints.opening import Checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")

# Each kind's class, whether it has a vocabulary for each language, and its flags.
KINDS = {
    "fsmt-tied": ("fsmt", False, "--share-all-embeddings --decoder-layers 3"),
    "fsmt": ("fsmt", True, ""),
    "m2m_100-tied": ("m2m_100", False, "--arch transformer_prenorm --share-all-embeddings"),
    "m2m_100": ("m2m_100", True, "--arch transformer_prenorm"),
    "bart": ("bart", False, LEARNED),
    "mbart": ("mbart", False, f"--arch transformer_prenorm {LEARNED}"),
    "dlcl": ("deepnet", True, "--arch transformer_dlcl --share-decoder-input-output-embed"),
    "modern": (
        "deepnet",
        False,
        "--position-type rotary --kv-heads 1 --layer-combination transparent "
        "--arch transformer_prenorm --share-all-embeddings",
    ),
}
ROWS = pairs(640)[630:636]


@pytest.fixture(scope="module")
def separate(text, built_once):
    """Data whose target dictionary is the larger."""
    sets = "--train", text / "train", "--valid", text / "valid"
    command = "deepnet prepare -s en -t de --separate-vocabularies --thresholdsrc 230", *sets
    return built_once("separate", lambda folder: run(*command, "--out", folder))


class Export:
    def __init__(self, folder, data):
        from transformers import AutoTokenizer

        self.folder, saved = folder / "out", Checkpoint(folder / LAST)
        self.original = saved.model(saved.task(data))
        self.tokenizer = AutoTokenizer.from_pretrained(self.folder, trust_remote_code=True)
        self.rows = [self.tokenizer(source, text_target=target) for source, target in ROWS]

    def load(self, folder=None, trust=True):
        from transformers import AutoModelForSeq2SeqLM

        return AutoModelForSeq2SeqLM.from_pretrained(folder or self.folder, trust_remote_code=trust)

    def collator(self, model=None):
        from transformers import DataCollatorForSeq2Seq

        return DataCollatorForSeq2Seq(self.tokenizer, model=model)

    def batch(self, model=None):
        return self.collator(model)(self.rows)

    def our_loss(self, smoothing=0.0):
        """Of the checkpoint, a sentence at a time."""
        total = count = 0
        for row in self.rows:
            source, target = (torch.tensor([row[name]]) for name in ("input_ids", "labels"))
            logits = self.original(source, None, target.roll(1))[0][0]
            total += cross_entropy(
                logits, target[0], reduction="sum", label_smoothing=smoothing
            ).item()
            count += target.numel()
        return pytest.approx(total / count, abs=2e-4)


@pytest.fixture(scope="module", params=KINDS)
def exported(request, data, separate, built_once):
    model_type, is_separate, flags = KINDS[request.param]
    data = separate if is_separate else data

    def build(folder):
        train(data, folder, flags, SHORT, "--lr 0.3 --dropout 0")
        export(folder / LAST, data, folder / "out")

    folder = built_once(f"trainable-{request.param}", build)
    assert classes(folder / "out")[0] == model_type
    return Export(folder, data)


def test_every_way_to_give_a_batch_has_our_loss(exported):
    model, batch, wanted = exported.load(), exported.batch(), exported.our_loss()
    assert batch["labels"].eq(-100).any() and batch["attention_mask"].eq(0).any()
    assert model(**batch).loss.item() == wanted
    collated = exported.batch(model)
    assert model(**collated).loss.item() == wanted and collated["labels"].eq(-100).any()
    previous = collated["decoder_input_ids"]
    assert model(**batch, decoder_attention_mask=batch["labels"].ne(-100)).loss.item() == wanted
    vectors = model.get_decoder().embed_tokens(previous)
    found = model(batch["input_ids"], batch["attention_mask"], decoder_inputs_embeds=vectors).logits
    assert cross_entropy(found.flatten(0, 1), batch["labels"].flatten()).item() == wanted
    vectors = model.get_input_embeddings()(batch.pop("input_ids"))
    assert model(**batch, inputs_embeds=vectors).loss.item() == wanted


@pytest.mark.parametrize("with_lora", [False, True])
def test_a_trainer_starts_from_our_loss_lowers_it_and_saves_it(with_lora, exported, tmp_path):
    from peft import LoraConfig, get_peft_model
    from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments

    model, smoothing = exported.load(), 0.1 * with_lora
    if with_lora:
        adapted = LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=["q_proj", "v_proj"])
        model = get_peft_model(model, adapted)
        stacks = exported.original.encoder, exported.original.decoder, exported.original.decoder
        assert len(model.targeted_module_names) == 2 * sum(len(s.layers) for s in stacks)
    arguments = Seq2SeqTrainingArguments(
        tmp_path,
        max_steps=3,
        learning_rate=1e-3,
        per_device_train_batch_size=len(ROWS),
        # Two equal batches, whose mean is the loss of one.
        gradient_accumulation_steps=2,
        train_sampling_strategy="sequential",
        gradient_checkpointing=True,
        label_smoothing_factor=smoothing,
        predict_with_generate=True,
        generation_max_length=5,
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = Seq2SeqTrainer(model, arguments, exported.collator(model), exported.rows * 2)
    trainer.train()
    first, *_, last = (entry["loss"] for entry in trainer.state.log_history if "loss" in entry)
    assert first == exported.our_loss(smoothing=smoothing) and last < first
    assert len(trainer.predict(exported.rows).predictions) == len(ROWS)

    tuned = model.eval()(**exported.batch()).loss.item()
    (model.merge_and_unload() if with_lora else model).save_pretrained(tmp_path)
    # What needed no remote code still needs none.
    for trust in {True, classes(exported.folder)[0] == "deepnet"}:
        batch = exported.batch(model)
        again = exported.load(tmp_path, trust)(**batch).loss.item()
        assert again == pytest.approx(tuned, abs=1e-4) and again != exported.our_loss()


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing_runs_each_layer_twice_for_the_same_gradients(is_reentrant, exported):
    def gradients_and_calls(model):
        calls = []
        model.get_decoder().layers[0].fc1.register_forward_hook(lambda *_: calls.append(1))
        model.train()(**exported.batch()).loss.backward()
        return {name: weight.grad for name, weight in model.named_parameters()}, len(calls)

    model = exported.load()
    model.activation_checkpointing_enable({"use_reentrant": is_reentrant})
    (plain, once), (recomputed, twice) = map(gradients_and_calls, (exported.load(), model))
    assert (once, twice) == (1, 2)
    torch.testing.assert_close(recomputed, plain)


@pytest.mark.parametrize(("more", "mean_resizing"), [(0, True), (99, False)])
def test_resizing_keeps_every_row_and_can_be_saved(more, mean_resizing, exported, tmp_path):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(
        exported.folder, trust_remote_code=True, split_special_tokens=False
    )
    tokenizer.add_tokens(["[new]"])
    model, batch = exported.load(), exported.batch()
    before, count = model(**batch).logits, len(list(model.parameters()))
    model.resize_token_embeddings(len(exported.tokenizer))
    assert torch.equal(model(**batch).logits, before)
    model.resize_token_embeddings(len(tokenizer) + more, mean_resizing=mean_resizing)
    model.save_pretrained(tmp_path)
    new = tokenizer(["one [new]"], text_target=["eins [new]"], return_tensors="pt")
    assert len(tokenizer) - 1 in new["input_ids"] and len(tokenizer) - 1 in new["labels"]
    every = list(range(before.size(2)))
    assert tokenizer.decode(every) == exported.tokenizer.decode(every)
    for each in (model, exported.load(tmp_path)):
        logits = each(**batch).logits
        torch.testing.assert_close(logits[..., : before.size(2)], before)
        assert each(**new).loss.isfinite() and len(list(each.parameters())) == count
        assert logits.size(2) == len(tokenizer) + more


def test_every_cache_gives_the_logits_and_translations_of_none(exported):
    from transformers import DynamicCache, EncoderDecoderCache

    model, batch = exported.load(), exported.batch(exported.load())
    previous, _ = batch.pop("decoder_input_ids")[:, :4], batch.pop("labels")
    whole = model(**batch, decoder_input_ids=previous, use_cache=False).logits
    start = model(**batch, decoder_input_ids=previous[:, :2], use_cache=True)
    rest = model(**batch, decoder_input_ids=previous[:, 2:], past_key_values=start.cache)
    torch.testing.assert_close(torch.cat([start.logits, rest.logits], 1), whole, atol=1e-4, rtol=0)
    wanted = model.generate(
        **batch, use_cache=False, output_scores=True, return_dict_in_generate=True
    )
    for way in (
        {},
        {"cache_implementation": "static"},
        {"past_key_values": EncoderDecoderCache(DynamicCache(), DynamicCache())},
    ):
        found = model.generate(**batch, **way, output_scores=True, return_dict_in_generate=True)
        assert torch.equal(found.sequences, wanted.sequences), way
        torch.testing.assert_close(found.sequences_scores, wanted.sequences_scores)
    vectors = model.get_input_embeddings()(batch.pop("input_ids"))
    assert torch.equal(model.generate(inputs_embeds=vectors, **batch), wanted.sequences)


def test_a_stock_class_translates_alike_and_says_so_where_it_would_train_wrongly(exported):
    from transformers import AutoModelForSeq2SeqLM

    model_type, batch = classes(exported.folder)[0], exported.batch()
    if model_type == "deepnet":
        with pytest.raises(ValueError, match="trust_remote_code=True"):
            exported.load(trust=False)
        return
    stock, report = AutoModelForSeq2SeqLM.from_pretrained(exported.folder, output_loading_info=True)
    assert type(stock).__module__.startswith("transformers.models.") and not report["missing_keys"]
    is_sound = model_type != "fsmt" and stock.config.tie_word_embeddings
    notices = [] if is_sound else ["to_train_or_resize_load_with_trust_remote_code"]
    assert list(report["unexpected_keys"]) == notices
    assert ("Don't train" in (exported.folder / "README.md").read_text()) != is_sound
    del batch["labels"]
    assert torch.equal(stock.generate(**batch), exported.load().generate(**batch))


def test_our_class_finds_padding_itself_and_shows_its_states_and_weights(tmp_path):
    from transformers import AutoModelForSeq2SeqLM

    folder = export(*sample("v1/dlcl"), tmp_path / "out")
    model = AutoModelForSeq2SeqLM.from_pretrained(folder, trust_remote_code=True)
    ids = torch.tensor([[5, 6, 7, 8, 9, 2], [7, 2, 1, 1, 1, 1]])
    options = {"max_length": 8, "output_scores": True, "return_dict_in_generate": True}
    bare, masked = (model.generate(ids, **m, **options) for m in ({}, {"attention_mask": ids != 1}))
    assert torch.equal(bare.sequences_scores, masked.sequences_scores)
    found = model(ids, labels=ids[:, :3], output_attentions=True, output_hidden_states=True)
    assert len(found.decoder_hidden_states) == len(found.cross_attentions) + 1
    torch.testing.assert_close(model.lm_head(found.decoder_hidden_states[-1]), found.logits)
    assert not found.cross_attentions[0][1, ..., 2:].any()
    assert not found.decoder_attentions[0].triu(1).any()
    torch.testing.assert_close(found.encoder_attentions[0].sum(3).mean(), torch.tensor(1.0))
