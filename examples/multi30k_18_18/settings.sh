# Five methods at 18-18 and width 64 on Multi30k, with fairseq's own optimiser and criterion.

# shellcheck source=/dev/null
source "$ROOT/examples/multi30k/corpus.sh"

# Or postnorm, prenorm, dlcl_prenorm, dlcl_postnorm.
setting MODEL deepnorm
setting ARCH "transformer_${MODEL}_tiny"
flags MODEL_FLAGS --encoder-layers 18 --decoder-layers 18 --share-all-embeddings --dropout 0
setting OPTIMIZER adam
setting CRITERION label_smoothed_cross_entropy
setting LR 2e-3
setting WARMUP 800
setting CLIP_NORM 1
setting TOKENS_PER_UPDATE 1024
setting MAX_UPDATE 1000
setting AVERAGE 1
