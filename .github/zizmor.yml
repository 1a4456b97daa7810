rules:
  # It asks for `uses: $/...`, which actionlint 1.7.12 cannot read. Our `./.jaxbuild` is checked
  # out at the workflow's own commit, which is what that syntax ensures.
  self-repository:
    disable: true
