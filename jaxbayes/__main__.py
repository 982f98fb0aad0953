from jaxbayes.cli.main import main

main()
