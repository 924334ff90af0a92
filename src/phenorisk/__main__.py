"""`python -m phenorisk` is the `phenorisk` command."""

from phenorisk.cli import main

main()
