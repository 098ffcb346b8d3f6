"""`python -m habitd.train FOLDER` runs an exported job. Only its command line is public."""

from habitd.trainer.exported_job import main

if __name__ == "__main__":
    main()
