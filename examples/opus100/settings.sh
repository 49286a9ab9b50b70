# The DeepNet paper's multilingual model: OPUS-100, to and from English.
# shellcheck source=/dev/null

# The pairs that have validation and test sets.
setting PAIRS {af,am,ar,as,az,be,bg,bn,br,bs,ca,cs,cy,da,de,el}-en \
  en-{eo,es,et,eu,fa,fi,fr,fy,ga,gd,gl,gu,ha,he,hi,hr,hu,id,ig,is,it,ja,ka,kk,km,kn,ko,ku,ky} \
  en-{li,lt,lv,mg,mk,ml,mr,ms,mt,my,nb,ne,nl,nn,no,oc,or,pa,pl,ps,pt,ro,ru,rw,se,sh,si,sk,sl} \
  en-{sq,sr,sv,ta,te,tg,th,tk,tr,tt,ug,uk,ur,uz,vi,wa,xh,yi,zh,zu}
archives=("${PAIRS[@]/#/opus100/opus-100-corpus-}")
setting DOWNLOADS "${archives[@]/%/-v1.0.tar.gz}"
archive="$DOWNLOADED/opus100/opus-100-corpus-{pair}-v1.0.tar.gz"
prefix="$archive/opus-100-corpus/v1.0/supervised/{pair}/opus.{pair}"
setting TRAIN "$prefix-train"
setting VALID "$prefix-dev"
setting TEST "$prefix-test"
setting VOCAB_SIZE 64000

# 100 gives the 200-layer model, and 500 the 1,000-layer one.
setting LAYERS 100
source "$ROOT/examples/deepnet_models.sh"
flags MODEL_FLAGS "$(depth_flags)" --share-all-embeddings --dropout 0.1 --checkpoint-activations
setting LR 5e-4
setting WARMUP 4000
setting TOKENS_PER_UPDATE $((128 * 4096))
setting MAX_EPOCH 4

setting BEAM 5
setting LENPEN 1.0
