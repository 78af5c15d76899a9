#!/usr/bin/env bash
# One rank a task. Saves five minutes before the time limit, and puts itself back in the queue.
# Submit it from a shell where `uvlp` is on PATH, with one task for each GPU:
#
#   sbatch --nodes 2 --ntasks-per-node 8 --gpus-per-node 8 --cpus-per-task 4 --time 24:00:00 \
#     launch/slurm.sbatch pretrain base --images STORE --text CORPUS --out RUN
#
#SBATCH --job-name=uvlp
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_ADDR MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000)) WORLD_SIZE=$SLURM_NTASKS
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}  # some releases of srun do not inherit it

# --wait ends the other ranks a minute after the first has gone, and keeps their exit codes.
srun --wait=60 bash -c 'RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID exec uvlp "$@"' uvlp "$@"
code=$?

saved_and_stopped=75
[ $code = $saved_and_stopped ] && [ "$(squeue -h -j "$SLURM_JOB_ID" -o %T)" = RUNNING ] &&
  scontrol requeue "$SLURM_JOB_ID"
exit $code
