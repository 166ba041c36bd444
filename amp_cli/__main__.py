"""`python -m amp_cli`, which finds this amp whatever is on PATH."""

from amp_cli.cli import main

main()
