from kubefront.cli import main

main()
