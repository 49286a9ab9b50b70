# Multi30k En-De as papers score it: on the corpus's own lower-cased and tokenised files.
parameters:
  TEXT: $DOWNLOADED/multi30k-tok
  ENCODER_LAYERS: 4
  DECODER_LAYERS: 4
  WIDTH: 128
  FFN: 176
  SIZE: [--encoder-layers, $ENCODER_LAYERS, --decoder-layers, $DECODER_LAYERS,
    --encoder-embed-dim, $WIDTH, --encoder-ffn-embed-dim, $FFN, --encoder-attention-heads, 4,
    --decoder-attention-heads, 4, --share-all-embeddings]
DOWNLOADS: [multi30k-tok/train.lc.norm.tok.en, multi30k-tok/train.lc.norm.tok.de,
  multi30k-tok/val.lc.norm.tok.en, multi30k-tok/val.lc.norm.tok.de,
  multi30k-tok/test_2016_flickr.lc.norm.tok.en, multi30k-tok/test_2016_flickr.lc.norm.tok.de]
SOURCE: en
TARGET: de
TRAIN: $TEXT/train.lc.norm.tok
VALID: $TEXT/val.lc.norm.tok
TEST: $TEXT/test_2016_flickr.lc.norm.tok
SUBWORD: subword-nmt
VOCAB_SIZE: 10000
# The papers clean nothing.
PREPARE_FLAGS: --already-tokenized --keep-duplicates --max-ratio 100
BEAM: 5
LENPEN: 1.0
SCORE_FLAGS: --tokenize none
MODEL: paper
# Our best training for a small corpus. `deep`, `shallow` and `wide` differ in size alone.
ARCH: transformer_dlcl_prenorm_modern
MODEL_FLAGS: $SIZE --dropout 0.25 --subword-dropout 0.05 --encoder-token-dropout 0.05
  --clean-finish 0.1 --rdrop-alpha 2
OPTIMIZER: deepnet_muon
LR: 1e-2
WARMUP: 200
SCHEDULE: linear
CLIP_NORM: 1
TOKENS_PER_UPDATE: 2048
MAX_UPDATE: 6000
AVERAGE: 1
choices:
  MODEL:
    deep: {ENCODER_LAYERS: 18, DECODER_LAYERS: 6}
    shallow: {}
    # As many parameters as `deep`.
    wide: {WIDTH: 192, FFN: 264}
    # Less regularisation and fewer updates, to reach the published score soonest.
    fast:
      ARCH: transformer_prenorm_modern
      MODEL_FLAGS: $SIZE --dropout 0.1 --subword-dropout 0.05 --encoder-token-dropout 0.05
        --decoder-token-dropout 0.1 --clean-finish 0.2
      LR: 1.5e-2
      MAX_UPDATE: 2700
    # Transformer-Tiny (Wu et al. 2021).
    paper:
      ARCH: transformer_postnorm
      FFN: 256
      MODEL_FLAGS: $SIZE --dropout 0.3 --uniform-init
      OPTIMIZER: deepnet_adam
      LR: 5e-3
      WARMUP: 2000
      SCHEDULE: inverse_sqrt
      CLIP_NORM: 25
      TOKENS_PER_UPDATE: 8192
      # Its 8,000 updates, in epochs, so that patience and the average count only epochs.
      MAX_UPDATE: 0
      MAX_EPOCH: 127
      PATIENCE: 10
      AVERAGE: 10
