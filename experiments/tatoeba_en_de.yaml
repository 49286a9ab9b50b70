# The models of multi30k_tiny on a corpus with five times as many pairs, as docs/results.md has them.
extends: multi30k_tiny
MODEL: deep
DOWNLOADS: tatoeba/deu-eng.zip
TRAIN: $DOWNLOADED/tatoeba/deu-eng.zip/deu.txt
VALID: []
TEST: []
SUBWORD: sentencepiece
PREPARE_FLAGS: --hold-out-valid 2000 --hold-out-test 5000
SCORE_FLAGS: []
# The same updates are few epochs here, so they need less regularisation.
MODEL_FLAGS: $SIZE --dropout 0.1
