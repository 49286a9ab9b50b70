# Tatoeba Zh-En with a pre-norm DLCL model that trains on a laptop CPU.
# One TSV file and no given splits: copy this folder for data of your own.

setting DOWNLOADS tatoeba/cmn.txt
setting SOURCE zh
setting TARGET en
setting TRAIN "$DOWNLOADED/tatoeba/cmn.txt"
setting VOCAB_SIZE 4000
flags PREPARE_FLAGS --columns 2,1 --separate-vocabularies --hold-out-valid 500 --hold-out-test 1000

setting MODEL dlcl
setting ARCH transformer_dlcl_prenorm
flags MODEL_FLAGS --encoder-layers 6 --decoder-layers 3 \
  --encoder-embed-dim 128 --encoder-ffn-embed-dim 256 \
  --encoder-attention-heads 4 --decoder-attention-heads 4 \
  --share-decoder-input-output-embed --dropout 0.1
setting LR 3e-3
setting WARMUP 800
setting CLIP_NORM 1
setting TOKENS_PER_UPDATE 1024
setting MAX_EPOCH 10

setting BEAM 6
setting LENPEN 1.0
