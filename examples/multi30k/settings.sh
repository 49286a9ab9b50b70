# Multi30k En-De with a DeepNorm model that trains on a laptop CPU.

# shellcheck source=/dev/null
source "$ROOT/examples/multi30k/corpus.sh"

setting MODEL deepnorm
setting ARCH transformer_deepnorm
flags MODEL_FLAGS --encoder-layers 6 --decoder-layers 3 \
  --encoder-embed-dim 128 --encoder-ffn-embed-dim 256 \
  --encoder-attention-heads 4 --decoder-attention-heads 4 --share-all-embeddings --dropout 0.1
setting LR 2e-3
setting WARMUP 800
setting CLIP_NORM 1
setting TOKENS_PER_UPDATE 1024
setting MAX_UPDATE 5000

setting LENPEN 1.0
