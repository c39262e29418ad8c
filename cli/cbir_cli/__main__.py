"""`python -m cbir_cli`."""

from cbir_cli.main import main

main()
