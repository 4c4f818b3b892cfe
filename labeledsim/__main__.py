"""``python -m labeledsim``."""

from labeledsim.cli import main

if __name__ == "__main__":
    main()
