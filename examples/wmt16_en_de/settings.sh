# The DLCL paper's WMT16 English-German task.
# shellcheck disable=SC2034 source=/dev/null

NEWS_ARCHIVE=wmt16/training-parallel-nc-v11.tgz
NEWS_PREFIX=training-parallel-nc-v11/news-commentary-v11.de-en
source "$ROOT/examples/wmt16_en_de/corpus.sh"

SHARING=--share-all-embeddings
DEEP_EPOCHS=20
source "$ROOT/examples/dlcl_models.sh"

setting BEAM 4
setting LENPEN 0.6
flags SCORE_FLAGS --paper-bleu compound-split
