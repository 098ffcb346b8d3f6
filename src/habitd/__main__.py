"""`python -m habitd` is the `habitd` command."""

from habitd.daemon.cli.app import main

main()
