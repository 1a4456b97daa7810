name: Install jaxbuild
description: Installs the jaxbuild of the checkout that holds this action, never one by name.

runs:
  using: composite
  steps:
    # setup-python's builds for Linux run only on Ubuntu.
    - id: own
      if: runner.environment == 'self-hosted' && runner.os == 'Linux'
      shell: bash
      run: | # zizmor: ignore[github-env] It adds only a folder that this step makes.
        for python in python3 python3.{14,13,12,11}; do
          if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null &&
            "$python" -m venv --clear "$RUNNER_TEMP/jaxbuild-python"; then
            echo "$RUNNER_TEMP/jaxbuild-python/bin" >> "$GITHUB_PATH"
            echo found=yes >> "$GITHUB_OUTPUT"
            break
          fi
        done
    - if: steps.own.outputs.found != 'yes'
      uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
      with:
        python-version: "3.12"
    - shell: bash
      working-directory: ${{ github.action_path }}/../../..
      run: python -m pip install --quiet ".[container]"
