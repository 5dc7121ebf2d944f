"""`python -m latentdb` is the `latentdb` command."""

from latentdb.cli import main

if __name__ == "__main__":
    main()
