"""A tiny recipe in a folder of the user's, and what a run of it did."""

import shutil

LAST = "default/checkpoints/checkpoint_last.pt"


COMMAND = ("deepnet run mine.yaml --dir run",)


def write_recipe(folder, text):
    for file in text.glob("train.*"):
        shutil.copy(file, folder)
    (folder / "mine.yaml").write_text(f"""
        SOURCE: en
        TARGET: de
        TRAIN: train
        VALID: {text}/valid
        TEST: {text}/test
        ARCH: transformer_deepnorm_tiny
        MODEL_FLAGS: --encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 16
        TOKENS_PER_UPDATE: 400
        MAX_UPDATE: 2
        AVERAGE: 2
        GENERATE_FLAGS: --max-len-a 0 --max-len-b 3
        GPUS: 0
    """)


def commands_run(result):
    lines = [line.split() for line in result.stderr.splitlines() if line.startswith("+ ")]
    return [line[2] if line[1] == "deepnet" else line[1] for line in lines]
