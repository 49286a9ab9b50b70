# The quick start: a 24-layer DeepNorm model on generated English-German text.

make_corpus() { run python3 "$ROOT/examples/synthetic/generate.py" "$DOWNLOADED"; }

setting SOURCE en
setting TARGET de
setting TRAIN "$DOWNLOADED/train"
setting VALID "$DOWNLOADED/valid"
setting TEST "$DOWNLOADED/test"
setting VOCAB_SIZE 500

setting MODEL deepnorm
setting ARCH transformer_deepnorm_tiny
flags MODEL_FLAGS --encoder-layers 12 --decoder-layers 12 --share-all-embeddings --dropout 0
setting LR 1.5e-3
setting WARMUP 150
setting CLIP_NORM 1
setting TOKENS_PER_UPDATE 384
setting MAX_UPDATE 400
