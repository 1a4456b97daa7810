# Builds, tests and attests sets, and leaves each as an artifact. See docs/workflows.md.
name: Build

on:
  workflow_call:
    inputs:
      platforms:
        description: Platforms, with spaces between them. Give either this or `project`.
        type: string
      project:
        description: A project file, such as jaxbuild.toml. It names the sets and all their options.
        type: string
      release:
        description: Versions, `latest` or `nightly`. If empty, each recipe's default.
        type: string
      pythons:
        description: >-
          Python versions, such as "3.12 3.13". If empty, 3.12 or the nearest that has wheels.
          One that has no wheels for a platform is left out, with a warning.
        type: string
      recipes:
        description: A folder of recipes in the calling repository.
        type: string
      patches:
        description: A folder of patches in the calling repository.
        type: string
      revision:
        description: The revision in the wheels' local versions. Raise it when your recipes or patches change.
        type: string
      runners:
        description: Runner labels, such as "linux-cuda12=self-hosted,gpu". Other platforms get their recipe's runner.
        type: string
      remote-cache:
        description: The URL of Bazel's remote cache. If it has credentials, pass it as the secret instead.
        type: string
      require:
        description: The weakest evidence that passes. Hosted runners have no GPU, so CUDA reaches `compiled` there.
        type: string
      conformance:
        description: >-
          How many of upstream's test cases to run (none, quick or full). If empty, quick.
          Unless it is none, NVIDIA's libraries are loaded too, which take 5 GB.
        type: string
      container:
        description: Compile for Linux in a manylinux container. A hosted runner always does so for a Jetson.
        type: boolean
        default: false
      index-branch:
        description: Leave out the sets that the index on this branch has.
        type: string
      minutes:
        description: When to stop a build, leaving time to save Bazel's cache. GitHub allows at most 360.
        type: number
        default: 300
      attest:
        description: Sign the changed wheels' provenance. Not every plan has it for private repositories.
        type: boolean
        default: true
    secrets:
      remote-cache:
        description: The URL of Bazel's remote cache, with its credentials.
        required: false

permissions: {}

defaults:
  run:
    shell: bash

# Inputs reach a shell only as variables, so none can be run as code.
env:
  PROJECT: ${{ inputs.project }}
  RECIPES: ${{ inputs.recipes }}
  PATCHES: ${{ inputs.patches }}
  REVISION: ${{ inputs.revision }}

jobs:
  plan:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Check out jaxbuild at the called commit
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ job.workflow_repository }}
          ref: ${{ job.workflow_sha }}
          path: .jaxbuild
          persist-credentials: false
      - uses: ./.jaxbuild/.github/actions/install-jaxbuild
      - name: Check out the index
        if: inputs.index-branch
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ inputs.index-branch }}
          path: .jaxbuild-index
          persist-credentials: false
      - name: Plan
        id: plan
        env:
          PLATFORMS: ${{ inputs.platforms }}
          RELEASES: ${{ inputs.release }}
          PYTHONS: ${{ inputs.pythons }}
          RUNNERS: ${{ inputs.runners }}
          INDEX: ${{ inputs.index-branch }}
          MINUTES: ${{ inputs.minutes }}
          CONTAINER: ${{ inputs.container || '' }}
        run: |
          if [ "${MINUTES%.*}" -gt 360 ]; then
            echo "::error::GitHub ends every step after 360 minutes. Lower 'minutes', and rerun to continue."
            exit 2
          elif [ -z "$PLATFORMS$PROJECT" ]; then
            echo "::error::Give the input 'platforms' or the input 'project'."
            exit 2
          elif [ -n "$PROJECT" ] && [ -n "$CONTAINER" ]; then
            echo "::error::With 'project', write container = true in the project file."
            exit 2
          fi
          jaxbuild matrix --keep-going --platform "$PLATFORMS" --jax "$RELEASES" \
            --python "$PYTHONS" --runner "$RUNNERS" ${INDEX:+--skip-published .jaxbuild-index} \
            ${RECIPES:+--recipes "$RECIPES"} ${PATCHES:+--patches "$PATCHES"} \
            ${REVISION:+--revision "$REVISION"} ${PROJECT:+--project "$PROJECT"} \
            >"$RUNNER_TEMP/matrix.json"
          echo "matrix=$(cat "$RUNNER_TEMP/matrix.json")" >>"$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: jaxbuild-matrix
          path: ${{ runner.temp }}/matrix.json
          overwrite: true

  build:
    name: ${{ matrix.name }}
    needs: plan
    if: fromJSON(needs.plan.outputs.matrix).include[0]
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: ${{ matrix.runner }}
    # The limit that matters is the build step's. A hosted runner stops at 360 whatever this says.
    timeout-minutes: 420
    permissions:
      contents: read
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Check out jaxbuild at the called commit
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ job.workflow_repository }}
          ref: ${{ job.workflow_sha }}
          path: .jaxbuild
          persist-credentials: false
      - uses: ./.jaxbuild/.github/actions/install-jaxbuild
      - name: Install CUDA, cuDNN and the toolset
        if: matrix.compiles && matrix.platform == 'win-cuda12' && runner.environment == 'github-hosted'
        shell: pwsh
        run: ./.jaxbuild/.github/toolchains/win-cuda12.ps1
      - name: Allow the network namespace that libtpu runs in
        if: runner.os == 'Linux' && runner.environment == 'github-hosted'
        run: sudo sysctl --ignore --write kernel.apparmor_restrict_unprivileged_userns=0
      - name: Restore Bazel's cache
        id: cache
        if: matrix.compiles
        uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ${{ runner.temp }}/bazel-cache
          key: bazel-${{ matrix.name }}-${{ github.run_id }}-${{ github.run_attempt }}
          # This set's last attempt, or else another Python's, which did most of the same work.
          restore-keys: |
            bazel-${{ matrix.name }}-
            bazel-${{ matrix.platform }}-${{ matrix.jax }}-
      - name: Build and test
        id: build
        timeout-minutes: ${{ inputs.minutes }}
        env:
          RELEASE: ${{ matrix.jax }}
          PYTHON_VERSION: ${{ matrix.python }}
          SET: ${{ matrix.name }}
          REQUIRE: ${{ inputs.require }}
          CONFORMANCE: ${{ inputs.conformance || 'quick' }}
          DISK_CACHE: ${{ matrix.compiles && format('{0}/bazel-cache', runner.temp) || '' }}
          # A hosted runner's glibc is too new for a Jetson.
          IN_CONTAINER: >-
            ${{ matrix.compiles && runner.os == 'Linux' && (inputs.container
            || matrix.platform == 'linux-aarch64-jetson-cuda12' && runner.environment == 'github-hosted') || '' }}
          JAXBUILD_REMOTE_CACHE: ${{ matrix.compiles && (secrets.remote-cache || inputs.remote-cache) || '' }}
        # When time is up, the runner signals only this one process, which must then stop Bazel.
        run: |
          if [ -n "$PROJECT" ]; then
            if [ -f "${PROJECT%.*}.lock" ]; then LOCKED=1; fi
            exec jaxbuild build --project "$PROJECT" --set "$SET" ${LOCKED:+--locked} \
              ${REQUIRE:+--require "$REQUIRE"} ${DISK_CACHE:+--bazel-option "--disk_cache=$DISK_CACHE"} \
              --out "$RUNNER_TEMP/sets" --json >"$RUNNER_TEMP/printed.json"
          fi
          exec jaxbuild wheel --platform "$PLATFORM" --jax "$RELEASE" --python "$PYTHON_VERSION" \
            ${RECIPES:+--recipes "$RECIPES"} ${PATCHES:+--patches "$PATCHES"} \
            ${REVISION:+--revision "$REVISION"} ${REQUIRE:+--require "$REQUIRE"} \
            ${IN_CONTAINER:+--container} ${DISK_CACHE:+--bazel-option "--disk_cache=$DISK_CACHE"} \
            --conformance "$CONFORMANCE" --out "$RUNNER_TEMP/sets/$SET" --json >"$RUNNER_TEMP/printed.json"
      - name: Stop a container that is still writing to Bazel's cache
        if: >-
          ${{ !cancelled() && steps.build.outcome == 'failure' && matrix.compiles
          && runner.os == 'Linux' && runner.environment == 'github-hosted' }}
        run: docker ps --quiet --filter volume=jaxbuild | xargs --no-run-if-empty docker kill
      - name: Write the summary
        id: finish
        if: ${{ !cancelled() }}
        env:
          JOB: ${{ toJSON(matrix) }}
        run: |
          jaxbuild workflow finish "$JOB" "$RUNNER_TEMP/sets" "$RUNNER_TEMP/printed.json" |
            tee -a "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() && steps.finish.outcome == 'success' }}
        with:
          name: jaxbuild-set-${{ matrix.name }}
          path: ${{ runner.temp }}/sets
          compression-level: 0
          overwrite: true
      - name: Save Bazel's cache, so that a rerun continues
        if: ${{ !cancelled() && steps.cache.outcome == 'success' }}
        uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ${{ runner.temp }}/bazel-cache
          key: ${{ steps.cache.outputs.cache-primary-key }}

  # Apart from the build, so that no wheel, patch or build script runs with the right to sign.
  attest:
    needs: build
    if: ${{ !cancelled() && inputs.attest && needs.build.result != 'skipped' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      attestations: write # Stores the attestation.
      id-token: write # Signs it.
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: jaxbuild-set-*
          path: sets
          merge-multiple: true
      - name: Attest the wheels that jaxbuild changed
        if: hashFiles('sets/*/*jb.*.whl')
        uses: actions/attest-build-provenance@4d101475d8b20a2381f78447822ac1eab6504dd8 # v4.2.2
        with:
          subject-path: sets/*/*jb.*.whl
