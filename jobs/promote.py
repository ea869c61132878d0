"""`hopline promote` for spark-submit: `spark-submit jobs/promote.py --date 20210607`."""

from hopline.jobs.cli import run_script

if __name__ == "__main__":
    run_script("promote")
