"""A training script's outside. Files named NAME.fail, .diverge and .hang choose what it does."""

import json
import os
import subprocess
import sys
import time

name = sys.argv[1]
shown = ("SRA_", "CUDA_VISIBLE_DEVICES", "TOKEN")
variables = {key: value for key, value in os.environ.items() if key.startswith(shown)}
print(json.dumps({"words": sys.argv[1:], "variables": variables}))
for ade in [1.0, 0.9] + [2.0, 3.0] * os.path.exists(f"{name}.diverge"):
    print(f"--ADE(4s): {ade}\t--FDE(4s): {2 * ade}")
print("step 100 train_loss 2.4 val_loss 2.5")
if os.path.exists(f"{name}.fail"):
    sys.exit("[bold]out of memory")
if os.path.exists(f"{name}.hang"):
    worker = subprocess.Popen(["sleep", "60"], start_new_session=True)  # as torchrun does
    print(os.getppid(), os.getpid(), worker.pid, "hanging")
    time.sleep(60)
