# The DLCL paper's large Chinese-English task: WMT18.
# shellcheck disable=SC2034 source=/dev/null

# The prefixes of your own copies of CWMT and of back-translated news.
setting SUPPLIED
setting DOWNLOADS wmt18/training-parallel-nc-v13.tgz un/UNv1.0.en-zh.tar.gz \
  wmt17/{dev,test}.tgz wmt18/test.tgz
setting SOURCE zh
setting TARGET en
setting TRAIN \
  "$DOWNLOADED/wmt18/training-parallel-nc-v13.tgz/training-parallel-nc-v13/news-commentary-v13.zh-en" \
  "$DOWNLOADED/un/UNv1.0.en-zh.tar.gz/en-zh/UNv1.0.en-zh" "${SUPPLIED[@]}"
setting VALID "$DOWNLOADED"/wmt17/dev.tgz/dev/newsdev2017-zhen-{src.zh,ref.en}.sgm
setting TEST \
  "newstest2017=$DOWNLOADED"/wmt17/test.tgz/test/newstest2017-zhen-{src.zh,ref.en}.sgm \
  "newstest2018=$DOWNLOADED"/wmt18/test.tgz/test/newstest2018-zhen-{src.zh,ref.en}.sgm
setting SUBWORD subword-nmt
setting VOCAB_SIZE 32000
flags PREPARE_FLAGS --separate-vocabularies

SHARING=--share-decoder-input-output-embed
DEEP_EPOCHS=10
source "$ROOT/examples/dlcl_models.sh"

setting BEAM 6
setting LENPEN 1.0
