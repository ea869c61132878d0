"""The entry point for `torchrun` in tests.

Its argument is a pickle of functions by name. Rank 0 calls each function and overwrites the file with their results.
"""

import pickle
import sys
from pathlib import Path

from hopline.train.training import distributed

if __name__ == "__main__":
    with distributed.open_process_group():
        if distributed.get_rank():
            distributed.run_worker_loop()
        else:
            task_file = Path(sys.argv[1])
            tasks = pickle.loads(task_file.read_bytes())
            task_file.write_bytes(pickle.dumps({name: task() for name, task in tasks.items()}))
