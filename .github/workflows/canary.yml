# Our tests compile only a miniature. This takes upstream's real source as far as Bazel's analysis,
# for each era of its build script on each system.
name: Canary

on:
  schedule:
    - cron: "23 4 * * 1"
  workflow_dispatch:
    inputs:
      platform:
        description: Compile this platform in full. With `none`, only analyze, as each week.
        type: choice
        default: none
        options: [none, linux-noavx-cpu, linux-aarch64-jetson-cuda12, win-cuda12]
      release:
        description: The release to compile. If empty, the recipe's default.
        type: string
      runners:
        description: A larger runner for it, such as "linux-noavx-cpu=LABEL".
        type: string

permissions: {}

concurrency: canary-${{ inputs.platform || 'none' }}

jobs:
  analyze:
    name: ${{ matrix.platform }} ${{ matrix.build.jax }}
    if: ${{ !inputs.platform || inputs.platform == 'none' }}
    strategy:
      fail-fast: false
      matrix:
        platform: [linux-cpu, mac-arm64-cpu, win-cpu]
        build:
          - { jax: "0.4.13", python: "3.11" }
          - { jax: "0.4.30", python: "3.11" }
          - { jax: "0.4.35", python: "3.12" }
          - { jax: "0.6.2", python: "3.12" }
          - { jax: "0.10.2", python: "3.12" }
          - { jax: "0.12.1", python: "3.13" }
        include:
          - { platform: linux-aarch64-jetson-cuda12, build: { jax: "0.6.2", python: "3.10" } }
          - { platform: linux-aarch64-cpu, build: { jax: "0.8.1", python: "3.12" } }
          - { platform: linux-cuda12, build: { jax: "0.4.35", python: "3.12" } }
          - { platform: linux-cuda13, build: { jax: "0.7.2", python: "3.12" } }
          - { platform: linux-cuda13, build: { jax: "0.12.1", python: "3.13" } }
          - { platform: win-cpu, build: { jax: "0.3.10", python: "3.10" } }
          - { platform: win-cuda12, build: { jax: "0.4.11", python: "3.11" } }
    runs-on: >-
      ${{ startsWith(matrix.platform, 'win') && 'windows-2022'
      || startsWith(matrix.platform, 'mac') && 'macos-15'
      || startsWith(matrix.platform, 'linux-aarch64') && 'ubuntu-24.04-arm'
      || 'ubuntu-24.04' }}
    timeout-minutes: 90
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/install-jaxbuild
      - name: Install CUDA, cuDNN and the toolset
        if: matrix.platform == 'win-cuda12'
        shell: pwsh
        run: ./.github/toolchains/win-cuda12.ps1
      - name: Install MSYS2's programs, and remove what hides MSVC from an older Bazel
        if: matrix.platform == 'win-cpu'
        shell: pwsh
        run: |
          Get-ChildItem "$env:ProgramFiles\Microsoft Visual Studio\*\*\VC\*" |
            Where-Object Name -NotIn 'Auxiliary', 'Redist', 'Tools' | Remove-Item -Recurse -Force
          C:\msys64\usr\bin\bash.exe -lc 'pacman --sync --needed --noconfirm patch coreutils vim'
      - name: Analyze
        shell: bash
        env:
          PLATFORM: ${{ matrix.platform }}
          RELEASE: ${{ matrix.build.jax }}
          PYTHON_VERSION: ${{ matrix.build.python }}
          JAXBUILD_OUTPUT_ROOT: ${{ runner.os == 'Windows' && 'C:/jb' || format('{0}/jb', runner.temp) }}
        run: |
          jaxbuild wheel --platform "$PLATFORM" --jax "$RELEASE" --python "$PYTHON_VERSION" \
            --from-source --analyze || { cat "$JAXBUILD_OUTPUT_ROOT"/*/build.log; exit 1; }

  newest:
    name: The newest release has a pinned source
    if: ${{ !inputs.platform || inputs.platform == 'none' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/install-jaxbuild
      - name: Plan a build of it
        shell: bash
        run: |
          release=$(python -m pip index versions jax --ignore-requires-python --json | jq -r .latest)
          jaxbuild wheel --jax "$release" --from-source --dry-run

  compile:
    if: ${{ inputs.platform && inputs.platform != 'none' }}
    uses: ./.github/workflows/build.yml
    permissions:
      contents: read
      attestations: write # build.yml asks for it, though nothing is signed here.
      id-token: write # The same.
    with:
      platforms: ${{ inputs.platform }}
      release: ${{ inputs.release }}
      runners: ${{ inputs.runners }}
      recipes: .github/canary-recipes
      attest: false
