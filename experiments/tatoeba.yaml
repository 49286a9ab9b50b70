# The models of multi30k_tiny on the held-out sentences of tatoeba_zh_en, as docs/results.md has them.
extends: multi30k_tiny
MODEL: deep
DOWNLOADS: tatoeba/cmn.txt
SOURCE: zh
TARGET: en
TRAIN: $DOWNLOADED/tatoeba/cmn.txt
VALID: []
TEST: []
SUBWORD: sentencepiece
PREPARE_FLAGS: --columns 2,1 --hold-out-valid 500 --hold-out-test 1000
SCORE_FLAGS: []
# As many epochs as on Multi30k.
MAX_UPDATE: 3000
