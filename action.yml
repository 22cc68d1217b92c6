name: capybara
description: Run your agent or its tests, and fail the job on what their traces show.
branding: {icon: activity, color: orange}

inputs:
  command:
    description: The shell command that runs your instrumented agent or its tests.
    required: true
  fail-on:
    description: Types of finding that fail the job, with commas between them, or `any`. Empty only reports.
    default: any
  baseline:
    description: A file of accepted problems, from `--write-baseline`.
    default: ""
  config:
    description: A pipeline file, for its detectors' settings and your own rules.
    default: ""
  working-directory:
    description: Where the command runs, and what `baseline` and `config` are relative to.
    default: .
  upload-sarif:
    description: "`true` sends the findings to code scanning, which needs the `security-events: write` permission."
    default: "false"
  category:
    description: Tells this upload apart from others of the same commit.
    default: capybara

outputs:
  sarif:
    description: The path of the SARIF file. Empty if the command sent no runs.
    value: ${{ steps.gate.outputs.sarif }}
  store:
    description: The path of the store, to keep as an artefact and open with `capybara view -db`.
    value: ${{ steps.gate.outputs.store }}

runs:
  using: composite
  steps:
    # A Python of its own, so that the command still finds the job's. That leaves LD_LIBRARY_PATH unset, without which
    # it finds no libpython in a container, so the steps below set it for capybara alone.
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.13"
        update-environment: false

    - name: Install capybara
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        "$PYTHON" -m venv "$RUNNER_TEMP/capybara"
        "$RUNNER_TEMP/capybara/bin/pip" install --quiet "$GITHUB_ACTION_PATH"

    - id: gate
      name: Run the command and judge its runs
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON_OF_CAPYBARA: ${{ steps.python.outputs.python-path }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_CONFIG: ${{ inputs.config }}
      run: |
        out=$(mktemp -d "$RUNNER_TEMP/capybara-XXXXXX")
        options=("--db=$out/capybara.db" "--sarif=$out/findings.sarif")
        [[ -z $INPUT_FAIL_ON ]] || options+=("--fail-on=$INPUT_FAIL_ON")
        [[ -z $INPUT_BASELINE ]] || options+=("--baseline=$INPUT_BASELINE")
        [[ -z $INPUT_CONFIG ]] || options+=("--config=$INPUT_CONFIG")
        restored=(env -u LD_LIBRARY_PATH ${LD_LIBRARY_PATH:+"LD_LIBRARY_PATH=$LD_LIBRARY_PATH"})
        status=0
        LD_LIBRARY_PATH="${PYTHON_OF_CAPYBARA%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
          "$RUNNER_TEMP/capybara/bin/capybara" exec "${options[@]}" -- \
          "${restored[@]}" bash -eo pipefail -c "$INPUT_COMMAND" || status=$?
        echo "store=$out/capybara.db" >>"$GITHUB_OUTPUT"
        [[ ! -f $out/findings.sarif ]] || echo "sarif=$out/findings.sarif" >>"$GITHUB_OUTPUT"
        exit "$status"

    - if: ${{ !cancelled() && inputs.upload-sarif == 'true' && steps.gate.outputs.sarif != '' }}
      uses: github/codeql-action/upload-sarif@v4
      with:
        sarif_file: ${{ steps.gate.outputs.sarif }}
        category: ${{ inputs.category }}
