"""`python -m habitd.train FOLDER` runs an exported job. Only its command line is public."""

from habitd.trainer.shipped import main

if __name__ == "__main__":
    main()
