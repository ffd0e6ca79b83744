from texstore.cli import main

main()
