#!/bin/sh
# A `command` agent for every role. A todo sleeps for $1 seconds (default: 0) and writes one file.
case $ORCH_ROLE in
planner)
    echo '{"milestones": [{"title": "Write the file", "todos": [{"id": "write", "task": "Write it"}]}]}'
    ;;
todo)
    [ -z "${1-}" ] || sleep "$1"
    echo "$ORCH_TOPIC" >"$ORCH_TOPIC.txt"
    echo '{}'
    ;;
judge) echo '{"verdict": "pass", "gaps": []}' ;;
manager) echo '{"reply": "Hello."}' ;;
*) exit 1 ;;
esac
