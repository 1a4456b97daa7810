name: Install jaxbuild
description: Installs the jaxbuild of the checkout that holds this action, never one by name.

runs:
  using: composite
  steps:
    - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
      with:
        python-version: "3.12"
    - shell: bash
      working-directory: ${{ github.action_path }}/../../..
      run: python -m pip install --quiet ".[container]"
