"""The commands, the pipeline that they run, and the scripts for `spark-submit` and `torchrun`."""
