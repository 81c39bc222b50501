from layerfold.tools.main import main

main()
