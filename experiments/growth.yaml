# The models of growth.sh: Multi30k at width 64, where a CPU can train 100 layers.
extends: multi30k
parameters:
  SHARED: [--share-all-embeddings, --dropout, 0.1]
TOKENS_PER_UPDATE: 2048
SCHEDULE: linear
WARMUP: 200
MAX_UPDATE: 2500
AVERAGE: 1
MODEL: shallow
choices:
  MODEL:
    # It computes what fairseq's Transformer does, and trains until ten epochs bring no gain.
    shallow:
      ARCH: transformer_postnorm_tiny
      MODEL_FLAGS: --encoder-layers 4 --decoder-layers 4 $SHARED
      TRAIN_FLAGS: --uniform-init
      SCHEDULE: inverse_sqrt
      LR: 4e-3
      WARMUP: 1500
      TOKENS_PER_UPDATE: 4096
      MAX_UPDATE: 0
      MAX_EPOCH: 200
      PATIENCE: 10
      AVERAGE: 10
    # These two take FINETUNE_FROM.
    longer: {MODEL_FLAGS: [], LR: 1e-3}
    grown: {MODEL_FLAGS: --steady, LR: 4e-3}
    scratch:
      ARCH: transformer_deepnorm_tiny
      MODEL_FLAGS: --encoder-layers 50 --decoder-layers 50 $SHARED
      TRAIN_FLAGS: --steady
      LR: 5e-3
      WARMUP: 400
      MAX_UPDATE: 6000
