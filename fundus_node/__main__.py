from fundus_node.cli.main import main

main()
