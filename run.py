"""The command line, for use in a checkout. It is the same program as `marl-offline`."""

from marl_offline.cli import main

if __name__ == "__main__":
    main()
