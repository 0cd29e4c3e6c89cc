from hotshoe.cli import main

main()
