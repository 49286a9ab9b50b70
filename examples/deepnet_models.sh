# The grids of the DeepNet paper: a method at a depth. The recipe declares LAYERS first.

# Or postnorm, prenorm, dlcl.
setting METHOD deepnorm
setting MODEL "${METHOD}_${LAYERS}_$LAYERS"
setting ARCH "transformer_$METHOD"
depth_flags() { echo --encoder-layers "$LAYERS" --decoder-layers "$LAYERS"; }
