"""`hopline rollback` for spark-submit: `spark-submit jobs/rollback.py`."""

from hopline.jobs.cli import run_script

if __name__ == "__main__":
    run_script("rollback")
