"""Run the command line as `python -m vlm_rescore`."""

from vlm_rescore.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
