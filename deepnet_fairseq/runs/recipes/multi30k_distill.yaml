# From a 12-12 teacher to a 12-1 student. Run MODEL=teacher first. `student` starts from its layers
# and learns its translations, and `scratch` is the same model with no teacher.
extends: multi30k.yaml
parameters: {ENCODER_LAYERS: 12, DECODER_LAYERS: 1}
MODEL: student
MODEL_FLAGS: --encoder-layers $ENCODER_LAYERS --decoder-layers $DECODER_LAYERS
  --encoder-embed-dim 96 --encoder-ffn-embed-dim 192 --encoder-attention-heads 4
  --decoder-attention-heads 4 --share-all-embeddings --dropout 0.1 --steady
MAX_UPDATE: 4000
choices:
  MODEL:
    teacher: {DECODER_LAYERS: 12}
    scratch: {}
    "*":
      GROW_FROM: teacher
      DISTILL_FROM: teacher
      DISTILL_FLAGS: --beam 4 --max-len-b 100 --keep-references
