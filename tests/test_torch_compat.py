"""Private torch names and version checks are in one module, and a missing name stops the run."""

import ast
import re

import pytest
import torch
from support import RECOMMENDED, ROOT

PACKAGE = ROOT / "sra_patch"
# Private names of Python itself, of PyG and of this package.
OTHER_PRIVATE_NAMES = re.compile(
    r"_(replace|asdict|fields|getframe|exit|inheriting|codecs|Pickler|NormalAccessor|after_fork"
    r"|store|num_graphs|node_store_dict|on_gradient|pruning|norm|like|sra_patch\w*|)"
)


def find_private_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") not in ("self", "cls"):
            yield node.attr
        elif isinstance(node, ast.Import | ast.ImportFrom):
            paths = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            yield from ".".join(paths).split(".")
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.]+", str(node.value)):
            yield from str(node.value).split(".")


def test_no_other_module_has_a_private_torch_name_or_a_version_check():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "torch_compat.py"}:
        source = path.read_text()
        names = {name for name in find_private_names(ast.parse(source)) if re.match("_(?!_)", name)}
        assert not [name for name in names if not OTHER_PRIVATE_NAMES.fullmatch(name)], path
        assert not re.search(r"torch\.__version__ *[<>]|hasattr\((torch|nn|Tensor)\b", source), path


@pytest.mark.parametrize(
    "name",
    [
        "torch._C._dispatch_key_parse",
        "torch._C._functorch._add_batch_dim",
        "torch.nn.Module._load_from_state_dict",
        "torch.utils._python_dispatch._disable_current_modes",
    ],
)
def test_a_missing_name_stops_the_run_at_activation(script, name):
    source = f"""
        del {name}
        for name in [name for name in sys.modules if name.startswith("sra_patch")]:
            del sys.modules[name]
        os.environ["SRA_RES_CAP_REL"] = "0.03"
        __import__("sra_patch").activate()
        print("running unpatched")
    """
    result = script(source, status=1)
    assert f"torch {torch.__version__} has no {name}," in result.stderr
    assert (result.stdout, "Traceback" in result.stderr) == ("", False)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="this torch does not need the name")
def test_a_name_that_is_first_needed_after_a_step_stops_the_run_and_saves_its_work(script):
    source = """
        train(model := make(), 2)
        del torch._dynamo.reset_code_caches
        torch.compile(make(), backend="eager")(batch())
    """
    result = script(source, status=1, SRA_RES_CAP_REL=RECOMMENDED["SRA_RES_CAP_REL"])
    assert "has no torch._dynamo.reset_code_caches" in result.stderr
    assert "The work so far is saved" in result.stderr
