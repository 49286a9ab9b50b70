# Multi30k En-De as papers score it: on the corpus's own lower-cased and tokenised files.
parameters: {TEXT: $DOWNLOADED/multi30k-tok}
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
choices:
  MODEL:
    # Transformer-Tiny (Wu et al. 2021).
    paper:
      ARCH: transformer_postnorm
      MODEL_FLAGS: --encoder-layers 4 --decoder-layers 4 --encoder-embed-dim 128
        --encoder-ffn-embed-dim 256 --encoder-attention-heads 4 --decoder-attention-heads 4
        --share-all-embeddings --dropout 0.3 --uniform-init
      LR: 5e-3
      WARMUP: 2000
      CLIP_NORM: 25
      TOKENS_PER_UPDATE: 8192
      # Its 8,000 updates, in epochs, so that patience and the average count only epochs.
      MAX_EPOCH: 127
      PATIENCE: 10
      AVERAGE: 10
    # The same size with today's block and optimiser, to reach that score soonest.
    fast:
      ARCH: transformer_prenorm_modern
      MODEL_FLAGS: --encoder-layers 4 --decoder-layers 4 --encoder-embed-dim 128
        --encoder-ffn-embed-dim 176 --encoder-attention-heads 4 --decoder-attention-heads 4
        --share-all-embeddings --dropout 0.1 --subword-dropout 0.05 --encoder-token-dropout 0.05
        --decoder-token-dropout 0.1 --clean-finish 0.2
      OPTIMIZER: deepnet_muon
      LR: 1.5e-2
      WARMUP: 200
      SCHEDULE: linear
      CLIP_NORM: 1
      TOKENS_PER_UPDATE: 2048
      MAX_UPDATE: 2700
      AVERAGE: 1
