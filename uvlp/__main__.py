from uvlp.cli.main import main

main()
