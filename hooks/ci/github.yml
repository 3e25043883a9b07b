# Verifies every pull request. Make the job `orch-verify` a required check, and set the variable
# ORCH_IMAGE to an image that has orch and your toolchain.
#
# Give it no `if` and no `paths`: a skipped job counts as passed, and a filtered one never ends.
name: orch

on:
  pull_request:
    # An edit can change the base, or the description that the judge reads.
    types: [opened, reopened, synchronize, edited]
  merge_group:

permissions:
  contents: read

concurrency:
  group: orch-verify-${{ github.ref }}
  cancel-in-progress: true

jobs:
  orch-verify:
    runs-on: ubuntu-latest
    container: ${{ vars.ORCH_IMAGE }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Verify
        env:
          # The judge's key. A fork's job gets no secrets, and is verified without the judge.
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          # Checks can read most files, but not orch's environment, so git gets the token from there.
          ORCH_FORGE_TOKEN: ${{ github.token }}
          GIT_CONFIG_COUNT: "1"
          GIT_CONFIG_KEY_0: credential.${{ github.server_url }}.helper
          GIT_CONFIG_VALUE_0: '!f() { echo username=x-access-token; echo "password=$ORCH_FORGE_TOKEN"; }; f'
        run: |
          # The runner's user owns the checkout, and the image may have another.
          git config --global --add safe.directory '*'
          if [ -z "$ANTHROPIC_API_KEY" ]; then set -- --no-judge; fi
          orch verify "$@"
