from etcdward.cli.main import main

main()
