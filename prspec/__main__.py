from prspec.cli import main

main()
