"""Reading curves from logs, and judging them."""

import math
import tracemalloc
from array import array

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sra_patch.errors import UsageError
from sra_patch.experiments.curve import Curve
from sra_patch.experiments.log_reader import LogReader
from sra_patch.experiments.metric import Metric
from sra_patch.experiments.scanner import Scanner
from sra_patch.experiments.status import judge

quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)
BAR = "\r 50%|█████     | 5/10 [00:01<00:01,  5.00it/s, val_loss=9.9]"


def moflow(ade, fde):
    return "".join(
        f"2025-01-02 10:00:00,123 --{first}({horizon}.0s): {ade * factor}"
        f"\t--{first.replace('ADE', 'FDE')}({horizon}.0s): {fde * factor}\n"
        for horizon in (1, 2, 3, 4)
        for first in ("ADE_min", "ADE_avg", "JADE_min", "JADE_avg")
        for factor in [1 if (first, horizon) == ("ADE_min", 4) else 7]
    )


def led(ade, fde):
    return f"--ADE(1s): 0.1\t--FDE(1s): 0.2\n--ADE(4s): {ade}\t--FDE(4s): {fde}\n"


def read(tmp_path, text, pattern=None):
    (tmp_path / "log").write_bytes(text.encode())
    return LogReader(tmp_path / "log", Metric(pattern)).read(ended=True)


MID = "".join(
    f"Best of 20: Epoch {epoch} ADE: {ade} FDE: {fde}\n"
    f"Epoch {epoch} Best Of 20: ADE: {ade} FDE: {fde}\nmean ADE: 5 FDE: 6\n"
    for epoch, ade, fde in [(10, 1.5, 2.0), (20, 0.5, 1e-05), (30, 0.5, 1e-05)]
)
HOSTS = {host.__name__: host(1.5, 2.0) + host(0.5, 1e-05) * 2 for host in (moflow, led)}
FORMS = {
    "plain": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
    "upper": str.upper,
    "spaces": lambda text: text.expandtabs().rstrip(),
    "colour": lambda text: text.replace(": ", ": \x1b[1;36m").replace("(", "\x1b[0m("),
    "bars": lambda text: text.replace("\n", "\n" + BAR * 3),
    "one line": lambda text: text.replace("\n", " "),
    "two handlers": lambda text: "".join(line * 2 for line in text.splitlines(keepends=True)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("host", [*HOSTS, "mid"])
def test_every_host_in_every_form(tmp_path, host, form):
    curve = read(tmp_path, FORMS[form](HOSTS.get(host, MID)))
    assert (list(curve.values), list(curve.fde)) == ([1.5, 0.5, 0.5], [2.0, 1e-05, 1e-05])


@pytest.mark.parametrize(
    "pattern",
    ["val_loss", "VAL_LOSS", r"val_loss[=\s]+(\S+)", r"step (\d+).*?l_loss (?P<value>\S+)"],
)
def test_patterns(tmp_path, pattern):
    text = f"step 1 train_loss 3 val_loss 2.5,\n{BAR}\nval_loss improved\nval_loss\n7\n"
    curve = read(tmp_path, text + "step 2 val_loss2 8 val_loss inf", pattern)
    assert list(curve.values) == [2.5, math.inf]


def test_a_second_group_is_the_fde(tmp_path):
    curve = read(tmp_path, "minADE=0.5 minFDE=0.75\n", r"^minADE=(\S+) minFDE=(\S+)$")
    assert (curve.label, list(curve.values), list(curve.fde)) == ("minADE", [0.5], [0.75])
    with pytest.raises(UsageError, match="3 groups"):
        Metric("(a)(b)(c)")


@pytest.mark.parametrize("ending", ["1.0", "1.", "1.02\0\0\0\n", "1.02025-01-02 10:00 start\n"])
def test_a_torn_line_gives_no_value(tmp_path, ending):
    text = "--ADE(4s): 0.9000\t--FDE(4s): 1.2000\n--ADE(4s): 0.8000\t--FDE(4s): "
    assert list(read(tmp_path, text + ending).values) == [0.9]
    assert list(read(tmp_path, text + "1.0123").values) == [0.9, 0.8]


def test_a_growing_log_waits_for_the_end_of_its_line(tmp_path):
    log = tmp_path / "log"
    reader = LogReader(log, Metric())
    log.write_text("--ADE(4s): 0.8\t--FDE(4s): 1")
    assert not reader.read(ended=False)
    log.write_text("--ADE(4s): 0.8\t--FDE(4s): 1.25\n")
    assert list(reader.read(ended=False).fde) == [1.25]


def test_memory_does_not_grow_with_a_log_that_has_no_newline(tmp_path):
    log = tmp_path / "log"
    log.write_bytes(b"x" * 30_000_000 + b" --ADE(4s): 0.8 --FDE(4s): 1.1")
    tracemalloc.start()
    curve = LogReader(log, Metric()).read(ended=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(curve.values) == [0.8]
    assert peak < 3_000_000


@quick
@given(
    st.lists(
        st.tuples(st.floats(0, 1e9), st.integers(0, 6000), st.sampled_from(" \n\r")), max_size=6
    ),
    st.integers(7, 5000),
)
def test_block_boundaries_change_nothing(lines, size):
    text = "".join(
        f"{'x' * padding} ADE(4s): \x1b[1m{value}\x1b[0m FDE(4s): 1{end}"
        for value, padding, end in lines
    ).encode()
    scanner = Scanner(Metric())
    blocks = [text[start : start + size] for start in range(0, len(text), size)] + [b"\n"]
    found = [float(each.match["ade"]) for block in blocks for each in scanner.feed(block)]
    assert found == [value for value, _, _ in lines]


def verdict(values, metric=None):
    return judge(Curve(metric or Metric(), array("d", values)))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 0.9, 5, 0.9], "stable"),
        ([1, 0.9, 5], "rising"),
        ([1, 0.9, 5, 5], "diverged at 3"),
        ([1, 0.9, 5, 5, 1, 5], "diverged at 3"),
        ([1, 0.9, 5, 5, 0.91], "stable"),
        ([1, math.nan, 0.9], "diverged at 2"),
        ([1, 5, math.inf], "diverged at 2"),
        ([math.nan], "diverged at 1"),
        ([-1, -2, -1.98], "stable"),
        ([], "no evaluations"),
    ],
)
def test_the_rule(values, expected):
    assert str(verdict(values)) == expected


@quick
@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=12))
def test_the_rule_ignores_units_and_direction(values):
    assert verdict(values).best_eval == values.index(min(values)) + 1
    assert verdict([4 * value for value in values]) == verdict(values)
    assert verdict([-value for value in values], Metric("x", True)) == verdict(values)
    assert verdict(sorted(values, reverse=True)).status == "stable"
