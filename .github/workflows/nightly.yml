# Keeps an index of upstream's nightly and newest release on GitHub Pages. See docs/workflows.md.
# The records and pages live on the branch jaxbuild-index, and the wheels in releases.
name: Nightly

on:
  schedule:
    - cron: "23 14 * * *"
  workflow_dispatch:
  workflow_call:
    inputs:
      platforms:
        description: Platforms, with spaces between them. If empty, seven that need no compiler.
        type: string
      pythons:
        description: Python versions. If empty, "3.12 3.13".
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
      require:
        description: The least evidence that is published, such as `compiled`.
        type: string
      conformance:
        description: How many of upstream's test cases to run (none, quick or full). If empty, quick.
        type: string
      keep:
        description: The number of nightlies to keep for each platform. If empty, 14.
        type: number
      mirror:
        description: Store upstream's unchanged wheels too, in place of links.
        type: boolean

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  build:
    uses: ./.github/workflows/build.yml
    permissions:
      contents: read
      attestations: write # Stores the attestation.
      id-token: write # Signs it.
    with:
      platforms: >-
        ${{ inputs.platforms ||
        'linux-cpu linux-cuda12 linux-cuda13 linux-tpu linux-aarch64-cpu mac-arm64-cpu win-cpu' }}
      release: nightly latest
      pythons: ${{ inputs.pythons || '3.12 3.13' }}
      recipes: ${{ inputs.recipes }}
      patches: ${{ inputs.patches }}
      revision: ${{ inputs.revision }}
      runners: ${{ inputs.runners }}
      require: ${{ inputs.require }}
      conformance: ${{ inputs.conformance }}
      index-branch: jaxbuild-index

  patches:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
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
      - name: Allow the network namespace that libtpu runs in
        run: sudo sysctl --ignore --write kernel.apparmor_restrict_unprivileged_userns=0
      - name: Check that the patches still apply
        env:
          RECIPES: ${{ inputs.recipes }}
          PATCHES: ${{ inputs.patches }}
        run: |
          jaxbuild patch check --jax nightly --jax latest \
            ${RECIPES:+--recipes "$RECIPES"} ${PATCHES:+--patches "$PATCHES"}

  publish:
    needs: build
    if: ${{ !cancelled() }} # If one platform fails, the others are still published.
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    concurrency: jaxbuild-index
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    permissions:
      contents: write # Uploads wheels to releases, and pushes the index's branch.
      pages: write # Deploys the pages.
      id-token: write # Proves to Pages which run this is.
    steps:
      - name: Check out jaxbuild at the called commit
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ job.workflow_repository }}
          ref: ${{ job.workflow_sha }}
          path: .jaxbuild
          persist-credentials: false
      - uses: ./.jaxbuild/.github/actions/install-jaxbuild
      # If this fails the job ends here, so a lost state is never taken for an empty one.
      - name: Check out the index
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: jaxbuild-index
          path: site
          persist-credentials: true
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: jaxbuild-*
          path: sets
          merge-multiple: true
      - name: Account for every planned set
        run: jaxbuild workflow gather sets
      - name: Add the sets
        id: add
        if: hashFiles('sets/*/*report.json')
        continue-on-error: true # The sets that were not refused still go out.
        env:
          GH_TOKEN: ${{ github.token }}
          MIRROR: ${{ inputs.mirror || '' }}
        run: jaxbuild index add site sets/*/ --github "$GITHUB_REPOSITORY" ${MIRROR:+--mirror}
      - name: Prune
        env:
          GH_TOKEN: ${{ github.token }}
          KEEP: ${{ inputs.keep || 14 }}
        # The pages that are live now still link to tonight's pruned files, so those go tomorrow.
        run: jaxbuild index prune site --keep "$KEEP" --grace 12 --github "$GITHUB_REPOSITORY"
      - name: Save the index
        working-directory: site
        run: |
          git add --all
          git diff --cached --quiet ||
            git -c user.name=jaxbuild -c user.email= commit --quiet --message "Update the index"
          git push --quiet origin HEAD:jaxbuild-index
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        with:
          name: github-pages-${{ github.run_attempt }}
          path: site
      - id: deploy
        uses: actions/deploy-pages@cd2ce8fcbc39b97be8ca5fce6e763baed58fa128 # v5.0.0
        with:
          artifact_name: github-pages-${{ github.run_attempt }}
      - name: Fail if a link is dead or a set was refused
        env:
          ADDING: ${{ steps.add.outcome }}
        run: |
          jaxbuild index verify site --quick
          test "$ADDING" != failure
