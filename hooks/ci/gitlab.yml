# Verifies every merge request, in merge trains too. Turn on "Pipelines must succeed", and set the
# variable ORCH_IMAGE to an image that has orch and your toolchain.
orch-verify:
  image:
    name: $ORCH_IMAGE
    entrypoint: [""]
  needs: []
  interruptible: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - |
      # In a fork's own pipeline, origin is the fork.
      if [ "$CI_PROJECT_ID" != "$CI_MERGE_REQUEST_PROJECT_ID" ]; then
        git remote add target "$CI_MERGE_REQUEST_PROJECT_URL.git" || true
        set -- --remote target
      fi
      # GitLab's own merge may be stale, but in a train it holds what goes in ahead.
      if [ "$CI_MERGE_REQUEST_EVENT_TYPE" = merged_result ]; then
        set -- "$@" --head "$CI_MERGE_REQUEST_SOURCE_BRANCH_SHA"
      fi
      # The description does not cover what goes in ahead, so there the commit messages stand in.
      if [ "$CI_MERGE_REQUEST_EVENT_TYPE" != merge_train ]; then
        set -- "$@" --description \
          "$(printf '%s\n\n%s' "$CI_MERGE_REQUEST_TITLE" "$CI_MERGE_REQUEST_DESCRIPTION")"
      fi
      # The judge's key. Without it, all but the judge is verified.
      if [ -z "$ANTHROPIC_API_KEY" ]; then set -- "$@" --no-judge; fi
      orch verify "$@" --branch "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
