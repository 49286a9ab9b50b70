# The DLCL paper's small Chinese-English task: NIST OpenMT'12, which the LDC licenses.
# shellcheck disable=SC2034 source=/dev/null

# The folder of your copy. README.md gives its layout.
setting NIST
[[ -n $NIST || -n $SHOW_SETTINGS ]] || die "give NIST=FOLDER; see $RECIPE_DIR/README.md"
setting SOURCE zh
setting TARGET en
setting TRAIN "$NIST/train"
setting VALID "$NIST/mt06"
setting TEST "mt04=$NIST/mt04" "mt05=$NIST/mt05" "mt08=$NIST/mt08"
setting SUBWORD subword-nmt
setting VOCAB_SIZE 32000
flags PREPARE_FLAGS --separate-vocabularies --max-length 100

SHARING=--share-decoder-input-output-embed
DEEP_EPOCHS=30
source "$ROOT/examples/dlcl_models.sh"

setting BEAM 6
setting LENPEN 1.0
flags SCORE_FLAGS --lowercase --paper-bleu tokenized
