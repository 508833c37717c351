#!/bin/bash
# Advance every campaign, then top up the batch queue with workers.
# usage: tick.sh FOLDER [MOST_JOBS]
# FOLDER holds hullward.toml. MOST_JOBS counts hullward's workers alone.
# `hullward`, `lpad` and `qlaunch` must be on PATH.
set -euo pipefail
cd "$1"
most=${2:-50}
export HULLWARD_CONFIG="$PWD/hullward.toml" FW_CONFIG_FILE="$PWD/fireworks/FW_config.yaml"
# Under scrontab this is a batch job, whose small limits the workers would inherit.
unset "${!SLURM_MEM_@}" "${!SLURM_JOB_@}" SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_GET_USER_ENV

# usage: job_name CATEGORY
job_name() {
    sed -n 's/^  "job_name": "\(.*\)",$/\1/p' "fireworks/$1_queue.yaml" | xargs
}

# usage: top_up CATEGORY MOST_IN_QUEUE MOST_PENDING
top_up() {
    local ready pending ours wanted
    # Left to itself, qlaunch adds workers for as long as one job is ready, however many are pending,
    # and counts all of the user's jobs against its cap.
    ready=$(lpad get_fws -q "{\"state\": \"READY\", \"spec._category\": \"$1\"}" -d count)
    pending=$(squeue --me --noheader --array --states PENDING --name "$(job_name "$1")" | wc -l)
    ours=$(squeue --me --noheader --array --name "$(job_name dft),$(job_name analysis)" | wc -l)
    wanted=$(((ready < $3 ? ready : $3) - pending))
    wanted=$((wanted < $2 - ours ? wanted : $2 - ours))
    ((wanted > 0)) || return 0
    qlaunch --launch_dir launches -w "fireworks/$1_worker.yaml" -q "fireworks/$1_queue.yaml" \
        rapidfire --nlaunches "$wanted" --timeout 120 --sleep 5 2>&1 |
        # It ends with status 0 even if SLURM refuses its job.
        awk '{ print } /Error with queue launcher/ { failed = 1 } END { exit failed }'
}

hullward campaign tick
hullward worker --write-config fireworks >/dev/null
mkdir -p launches
# Analysis goes first and may pass the cap by one, so that DFT jobs never crowd out the next round.
top_up analysis "$((most + 1))" 1
top_up dft "$most" "$most"
