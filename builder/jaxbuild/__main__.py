from jaxbuild.cli.main import main

main()
