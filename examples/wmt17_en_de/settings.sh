# Table 1 of the DeepNet paper: WMT17 English-German.
# shellcheck disable=SC2034 source=/dev/null

NEWS_ARCHIVE=wmt17/training-parallel-nc-v12.tgz
NEWS_PREFIX=training/news-commentary-v12.de-en
source "$ROOT/examples/wmt16_en_de/corpus.sh"

# Or 6, 50, 100.
setting LAYERS 18
source "$ROOT/examples/deepnet_models.sh"
flags MODEL_FLAGS "$(depth_flags)" --share-all-embeddings --dropout 0.4
setting LR 1.5e-3
setting WARMUP 4000
setting WEIGHT_DECAY 1e-4
setting TOKENS_PER_UPDATE $((128 * 4096))
setting MAX_UPDATE 100000

setting BEAM 4
setting LENPEN 0.6
flags SCORE_FLAGS --paper-bleu tokenized
