"""Writes the record and the log of a pruned run, without torch. Its argument is the seed."""

import json
import os
import sys
from pathlib import Path

fraction = float(os.environ.get("SRA_PRUNE_FRACTION") or 0)
record = Path(os.environ["SRA_LOG_DIR"], "0-rank0-1")
record.mkdir(parents=True)
(record / "manifest.json").write_text('{"format_version": 1}')
rows = [
    {"kind": kind, "step": step, "ratio_median": ratio, "applied_ratio_median": 0.03}
    for kind in ("train", "sample")
    for step, ratio in [(1, 0), (2, 0.2), (2, 0.4), (3, None)]
]
if fraction:
    rows.append({"kind": "prune", "step": 2, "sparsity": fraction})
(record / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
print("step 100 train_loss 9 val_loss", 2 + fraction + int(sys.argv[1]) / 100)
