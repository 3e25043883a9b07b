#!/bin/sh
# A minimal baseline: for each topic in sequence, plan, execute, check, judge, commit and push.
#
#     sequential.sh AGENT CHECK TOPIC...
set -eu
agent=$1 check=$2
shift 2
git pull --quiet --ff-only
mkdir -p .orch/topics/done
for topic; do
    ORCH_TOPIC=$topic ORCH_ROLE=planner "$agent"
    ORCH_TOPIC=$topic ORCH_ROLE=todo "$agent"
    sh -c "$check"
    ORCH_TOPIC=$topic ORCH_ROLE=judge "$agent"
    mv ".orch/topics/$topic.md" .orch/topics/done/
    git add --all
    git commit --quiet --message "$topic"
    git push --quiet
done
