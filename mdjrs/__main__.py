from mdjrs.cli import main

main()
