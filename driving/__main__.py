from driving.cli.main import main

main()
