# The DeepNet paper's depth sweep: IWSLT14 German-English.
# shellcheck source=/dev/null

talks=$DOWNLOADED/iwslt14/de-en.tgz/de-en
setting DOWNLOADS iwslt14/de-en.tgz
setting SOURCE de
setting TARGET en
setting TRAIN "$talks/train.tags.de-en"
setting TEST "$talks"/IWSLT14.{TED.dev2010,TEDX.dev2012,TED.tst2010,TED.tst2011,TED.tst2012}.de-en
setting SUBWORD subword-nmt
setting VOCAB_SIZE 10000
flags PREPARE_FLAGS --lowercase --hold-out-valid 7000 --max-length 175

# From 10 to 100.
setting LAYERS 10
source "$ROOT/examples/deepnet_models.sh"
flags MODEL_FLAGS "$(depth_flags)" --share-all-embeddings --dropout 0.4
setting LR 5e-4
setting WARMUP 4000
setting WEIGHT_DECAY 1e-4
setting TOKENS_PER_UPDATE 4000
setting MAX_UPDATE 8000

setting BEAM 5
setting LENPEN 1.0
flags SCORE_FLAGS --lowercase --paper-bleu tokenized
