from mcpsup.cli.main import main

main()
