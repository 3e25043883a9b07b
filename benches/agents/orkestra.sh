#!/bin/sh
# The equivalent of orch.sh for Orkestra's protocol. $1 is the path of the plan file.
if [ "${2-}" = --orkestra-detect ]; then
    echo '{"protocol": "orkestra-jsonl/1", "version": "1"}'
    exit
fi
IFS= read -r request
case $request in
*'"title":"director:analyze"'*) reply='{"summary": "Five files."}' ;;
*'"title":"director:plan"'*) IFS= read -r reply <"$1" ;;
*'"title":"director:challenge"'*) reply='{"verdict": "accept"}' ;;
*'"kind":"review"'*) reply='{"approve": true}' ;;
*)
    title_suffix=${request#*'"title":"'}
    topic=${title_suffix%%'"'*}
    echo "$topic" >"$topic.txt"
    reply=null
    ;;
esac
echo "{\"type\": \"result\", \"status\": \"ok\", \"structured\": $reply}"
