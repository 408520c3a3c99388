"""What scripts do to their run folder, most of it before they import torch."""

import logging
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np

logging.basicConfig(filename="exp/train.log", filemode="w")
shutil.rmtree("exp/ckpt")
os.makedirs("exp/ckpt")
shutil.copytree("code", "exp/code", dirs_exist_ok=True)
shutil.copy2("code/model.py", "exp")
np.savetxt("exp/order.txt", np.arange(3))
assert np.loadtxt("exp/order.txt").tolist() == [0, 1, 2]
os.remove("latest-run")
os.symlink("exp", "latest-run")
Path("exp/draft").write_text("lost")
Path("exp/draft").replace("exp/settings.txt")
Path("exp/old.log").rename("exp/older.log")
os.system("rm exp/by_shell.txt")
subprocess.run(["cp", "code/model.py", "exp/by_program.txt"], check=True)
subprocess.run([sys.executable, "-c", "open('exp/by_child.txt', 'w')"], env={}, check=True)
with sqlite3.connect("exp/runs.db") as database:
    database.execute("create table runs (name)")

if __name__ == "__main__":
    from small_host import make, torch, train

    model = make()
    train(model, 99, after=lambda step: torch.save(model.state_dict(), "exp/last.pt"))
