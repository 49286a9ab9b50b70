import re
import shlex
from pathlib import Path

import torch
from support import torchscale_interface
from support.commands import ROOT, run
from support.models import PAD, SMALL, batch, build, from_config, parse, perturbed

import benchmarks.peers  # noqa: F401 (registers them)

REHEARSAL = f"""import sys, torch
sys.path[:0] = [{str(ROOT)!r}, {str(ROOT / "tests")!r}]
from benchmarks import gpu
from support import torchscale_interface

if __name__ == "__main__":
    torchscale_interface.install()
    torch.compiler.set_stance("force_eager")
    gpu.main()
"""


def test_the_stacked_peer_computes_what_our_dlcl_does():
    ours, stacked = perturbed(build("dlcl")), build("prenorm", "--layer-combination stacked_dlcl")
    for theirs, mine in zip(stacked.parameters(), ours.parameters(), strict=True):
        theirs.data.copy_(mine)
    inputs = batch()
    torch.testing.assert_close(stacked(*inputs)[0], ours(*inputs)[0])


def test_torchscale_gets_our_sizes_and_no_padding():
    torchscale_interface.install()
    model = from_config(parse("torchscale_deepnorm", SMALL)).eval()
    encoder, decoder = model.network.encoder, model.network.decoder
    assert model.network.args.deepnorm and (len(encoder.layers), len(decoder.layers)) == (3, 2)
    assert decoder.output_projection.weight is encoder.embed_tokens.weight
    inputs = batch()
    before = model(*inputs)[0]
    encoder.embed_tokens.weight.data[PAD] = torch.randn(16)
    # The embeddings are tied, so that row also gives the logit of padding.
    is_real = inputs[2].ne(PAD)
    torch.testing.assert_close(
        model(*inputs)[0][is_real][:, PAD + 1 :], before[is_real][:, PAD + 1 :]
    )


def test_a_rehearsal_of_the_gpu_benchmark_fills_its_table(data, tmp_path):
    (tmp_path / "rehearse.py").write_text(REHEARSAL)
    command = "warm-python rehearse.py --rehearse --max-tokens 64 --rounds 1 --data"
    table = run(command, data, cwd=tmp_path).stdout
    rows = [line.split("|")[2:4] for line in table.splitlines() if "s/s " in line]
    training = ["stock", "torchscale", "ours", "ours, --packed"]
    assert [name.strip() for name, _ in rows] == [*training * 3, "stock", "ours", "CTranslate2"]
    assert all(float(speed.split()[0]) > 0 for _, speed in rows)


def in_checkout(code, *arguments):
    code = shlex.quote(f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{code}")
    return run("warm-python -c", code, *arguments).stdout


def test_the_benchmarks_made_up_text_becomes_a_data_folder(tmp_path):
    code = "from benchmarks import gpu; print(gpu.make_data(gpu.Path(sys.argv[1]), 60, 60))"
    folder = Path(in_checkout(code, tmp_path).strip())
    assert (folder / "valid.en-de.de.bin").exists()
    assert (folder / "dict.en.txt").read_text() == (folder / "dict.de.txt").read_text()


def test_a_rehearsal_of_the_cpu_benchmark_fills_its_table(data):
    flags = "--rehearse --rounds 1 --threads 1 --only train_small decode"
    table = in_checkout("from benchmarks import cpu; cpu.main()", data, flags)
    rows = [line.split("|")[2:4] for line in table.splitlines()[4:]]
    names = [name.strip() for name, _ in rows]
    assert names[:3] == ["stock", "`--arch` alone", "`--packed`"] and names.count("ours") == 3
    assert all(re.match(r" \d+\.\d+", figure) for _, figure in rows)


def test_a_gpu_gets_at_most_80_kernels_for_a_pair_of_layers():
    code = """from benchmarks.kernels import *
traces = trace_layers(f"{DEEPNORM} {shape(1, 1, 512)}", 4096)
print(*count_kernels(list(map(cuda_code, traces))).values(), saved_bytes(traces) >> 20)"""
    products, attention, others, mebibytes = map(int, in_checkout(code).splitlines()[-1].split())
    assert (products, attention) == (33, 9) and 60 < products + attention + others <= 80
    # Each residual dropout that kept its factors would add 8.
    assert mebibytes < 170
