# shellcheck shell=bash
# The stage train.

# Sets LAUNCHER and BATCH_FLAGS, so that an update has TOKENS_PER_UPDATE on any hardware.
choose_hardware() {
  local local_size=$((GPUS ? GPUS : CPU_PROCESSES))
  local world_size=$((NODES * local_size))
  local update_freq=$(((TOKENS_PER_UPDATE - 1) / (world_size * MAX_TOKENS) + 1))
  BATCH_FLAGS=(--max-tokens $((TOKENS_PER_UPDATE / (world_size * update_freq))))
  BATCH_FLAGS+=(--update-freq "$update_freq" --distributed-world-size "$world_size")
  if ((GPUS)); then
    [[ " ${MODEL_FLAGS[*]} ${EXTRA_FLAGS[*]} " =~ \ --(bf16-autocast|amp)\  ]] || BATCH_FLAGS+=(--fp16)
  else
    BATCH_FLAGS+=(--cpu --distributed-backend gloo --ddp-backend legacy_ddp --num-workers 0)
  fi
  LAUNCHER=(torchrun --nnodes "$NODES" --nproc-per-node "$local_size")
  if ((NODES > 1)); then
    LAUNCHER+=(--node-rank "$NODE_RANK" --master-addr "${MASTER%:*}" --master-port "${MASTER##*:}")
  else
    LAUNCHER+=(--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1)
  fi
  # torchrun's workers are detached from it, and would train on after it was killed.
  LAUNCHER+=(--no-python setpriv --pdeathsig KILL)
}

# Sets LENGTH_FLAGS: when to stop, and how often to save so that there are enough to average.
choose_length() {
  local updates=$MAX_UPDATE tokens="" estimate interval
  LENGTH_FLAGS=(--max-update "$MAX_UPDATE" --max-epoch "$MAX_EPOCH" --keep-last-epochs "$AVERAGE")
  ((MAX_UPDATE > 0 || MAX_EPOCH < AVERAGE)) || return 0
  [[ ! -f $DATA/deepnet.json ]] || tokens=$(grep -oP '"train_tokens": \K\d+' "$DATA/deepnet.json")
  if ((MAX_EPOCH)) && [[ -n $tokens ]]; then
    estimate=$((MAX_EPOCH * tokens / TOKENS_PER_UPDATE + 1))
    ((updates > 0 && updates < estimate)) || updates=$estimate
  fi
  interval=$((updates / (4 * AVERAGE)))
  ((updates > 0 && interval < SAVE_EVERY)) || interval=$SAVE_EVERY
  LENGTH_FLAGS+=(--save-interval-updates $((interval ? interval : 1)))
  LENGTH_FLAGS+=(--keep-interval-updates "$AVERAGE")
}

# fairseq checks --max-update only after an update, so resuming a run at its end would add one.
at_last_update() {
  ((MAX_UPDATE)) && [[ -d $1 ]] && (($(deepnet checkpoints "$1" --updates) >= MAX_UPDATE))
}

stage_train() {
  local checkpoints=$RUN/checkpoints
  require "$DATA/deepnet.json" prepare
  choose_task
  choose_hardware
  choose_length
  local method=(
    "${TASK_FLAGS[@]}" --arch "$ARCH" "${MODEL_FLAGS[@]}"
    --criterion "$CRITERION" --label-smoothing 0.1
    --optimizer "$OPTIMIZER" --adam-betas "(0.9,$BETA2)" --weight-decay "$WEIGHT_DECAY"
    --lr "$LR" --lr-scheduler inverse_sqrt --warmup-updates "$WARMUP" --warmup-init-lr 1e-7
    --clip-norm "$CLIP_NORM" --seed "$SEED"
  )
  # A run may go on for longer or on other hardware. Any other change makes it another run.
  local identity=("${method[@]}" "${EXTRA_FLAGS[@]}" tokens-per-update "$TOKENS_PER_UPDATE")
  identity+=(data "$(data_fingerprint)")
  local outcome=("${identity[@]}" "$MAX_UPDATE" "$MAX_EPOCH")
  local command=(
    "${LAUNCHER[@]}" fairseq-train "$DATA" "${method[@]}" "${BATCH_FLAGS[@]}" "${LENGTH_FLAGS[@]}"
    --save-dir "$checkpoints" --log-format simple --log-interval 50
  )
  [[ $MONITOR == off ]] || command+=(--monitor-health "$MONITOR")
  command+=("${EXTRA_FLAGS[@]}")
  if [[ -n $DRY_RUN ]]; then
    run "${command[@]}"
    return
  fi

  # Under torchrun each node runs this, and the first keeps the books.
  if ((NODE_RANK > 0)); then
    matches "$RUN/train.done" "${outcome[@]}" || at_last_update "$checkpoints" || run "${command[@]}"
    return
  fi
  lock "$RUN/lock"
  claim "$checkpoints" "$RUN/train.settings" "${identity[@]}"
  record "$RUN/train.data" "$(data_fingerprint)"
  if ! finished "$RUN/train.done" "$checkpoints/checkpoint_last.pt" "${outcome[@]}"; then
    [[ ! -d $checkpoints ]] || run deepnet checkpoints "$checkpoints" --repair
    if ! at_last_update "$checkpoints"; then
      # glibc otherwise hands each large tensor back to the kernel, and faults it in again.
      MALLOC_MMAP_THRESHOLD_=${MALLOC_MMAP_THRESHOLD_:-1073741824} \
        MALLOC_TRIM_THRESHOLD_=${MALLOC_TRIM_THRESHOLD_:-4294967296} \
        PYTHONUNBUFFERED=1 run "${command[@]}" 2>&1 | tee -a "$RUN/train.log" | brief >&2
    fi
    if [[ $MONITOR == stop && -f $checkpoints/monitor.stopped ]]; then
      die "the monitor stopped this run; see docs/troubleshooting.md"$'\n'"$(<"$checkpoints/monitor.stopped")"
    fi
    run deepnet checkpoints "$checkpoints" --newest "$AVERAGE" --delete-older >/dev/null
    record "$RUN/train.done" "${outcome[@]}"
  fi
  unlock
}

# The log without the printed model and options, which run to thousands of lines.
brief() {
  sed -u -e '/| fairseq_cli\.train | [A-Za-z0-9]*($/,/^)$/d' -e "/| fairseq_cli\.train | {'_name'/d"
}
