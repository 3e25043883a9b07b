name: orch verify
description: Merges a pull request into its base, and verifies the result under the base's policy.

inputs:
  judge:
    description: '"false" does not ask the judge, as where a fork''s job has no key for it.'
    default: "true"
  sandbox:
    description: '"false" runs checks unconfined, for a runner that has no Landlock.'
    default: "true"
  sarif:
    description: A file to write the findings to, as SARIF.
    default: ""
  token:
    description: Only used to fetch. A read-only one will do.
    default: ${{ github.token }}

outputs:
  verdict:
    description: pass, fail or error. The step succeeds only on pass.
    value: ${{ steps.verify.outputs.verdict }}

runs:
  using: composite
  steps:
    - name: Build orch, unless the runner has it
      shell: bash
      # Not in the checkout, whose toolchain and Cargo settings are the pull request's.
      working-directory: ${{ github.action_path }}/../..
      run: |
        if ! command -v orch >/dev/null; then
          cargo install --locked --path . --root "$RUNNER_TEMP/orch"
          echo "$RUNNER_TEMP/orch/bin" >>"$GITHUB_PATH"
        fi

    - id: verify
      name: Verify
      shell: bash
      env:
        JUDGE: ${{ inputs.judge }}
        SANDBOX: ${{ inputs.sandbox }}
        SARIF: ${{ inputs.sarif }}
        # Checks can read most files, but not orch's environment, so git gets the token from there.
        ORCH_FORGE_TOKEN: ${{ inputs.token }}
        GIT_CONFIG_COUNT: "1"
        GIT_CONFIG_KEY_0: credential.${{ github.server_url }}.helper
        GIT_CONFIG_VALUE_0: '!f() { echo username=x-access-token; echo "password=$ORCH_FORGE_TOKEN"; }; f'
      run: |
        options=() status=0
        if [ "$JUDGE" = false ]; then options+=(--no-judge); fi
        if [ "$SANDBOX" = false ]; then options+=(--no-sandbox); fi
        if [ -n "$SARIF" ]; then options+=("--sarif=$SARIF"); fi
        orch verify "${options[@]}" || status=$?
        verdicts=(pass fail)
        echo "verdict=${verdicts[status]:-error}" >>"$GITHUB_OUTPUT"
        exit "$status"
