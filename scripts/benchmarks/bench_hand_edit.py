"""A whole step and a sampling call with edge fix and cap, beside the same host edited by hand."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from bench_cap import hand_edit
from timing import DEVICE, HAS_PYG, QUICK, added, duration, heading, median, race, row
from torch import Tensor, nn

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "hosts" / "moflow_nba"))
import future_graph
from nba_model import Forecaster
from nba_options import ModelConfig

EXAMPLE = future_graph.FutureGraph
SMALL = ModelConfig(48, 2, 96, 20, 2, ["agents"], 16, 5)
SCENES = (1,) if QUICK else (1, 16, 192, 1920)
EDITS = {
    "edges.reshape(2, -1)": "edges.transpose(0, 1).reshape(2, -1)",
    "return orig + res": "return orig + hand_edit(orig, res)",
}


class PygGraph(nn.Module):
    """Graph attention among all the agents of a scene, with the example's bug."""

    def __init__(self, width: int, message_width: int, top_n: int) -> None:
        super().__init__()
        from torch_geometric.nn import GATConv

        self.layer = GATConv(width, message_width, add_self_loops=False)
        self.out_proj = nn.Linear(message_width, width)

    def build(self, graphs: int, agents: int, device: torch.device) -> Tensor:
        senders, receivers = torch.triu_indices(agents, agents, 1, device=device)
        offsets = agents * torch.arange(graphs, device=device)[:, None, None]
        edges = torch.stack([senders, receivers]) + offsets
        return edges.reshape(2, -1)

    def forward(self, orig: Tensor, future: Tensor, uncertainty: Tensor) -> Tensor:
        edges = self.build(orig.shape[0] * orig.shape[1], orig.shape[2], orig.device)
        res = self.out_proj(self.layer(orig.flatten(0, 2), edges)).view_as(orig)
        return orig + res


def hand_edited(graph: type) -> type:
    """The class from its own source with the two edits, under a name that is no target."""
    source = inspect.getsource(graph)
    for before, after in {**EDITS, f"class {graph.__name__}": "class HandEdited"}.items():
        assert before in source
        source = source.replace(before, after)
    names: dict[str, Any] = vars(sys.modules[graph.__module__]) | {"hand_edit": hand_edit}
    exec(source, names)
    return names["HandEdited"]


def entrant(graph: type, scenes: int, training: bool) -> Callable[[], object]:
    torch.manual_seed(0)
    model: Any = Forecaster(SMALL, with_graph=False)
    model.future_graph = graph(SMALL.width, SMALL.message_width, SMALL.top_n_neighbors)
    optimizer = torch.optim.AdamW(model.to(DEVICE).train(training).parameters(), 1e-5, foreach=True)
    past, noisy = torch.rand(scenes, 11, 10, 2) * 15, torch.randn(scenes, 1, 11, 20, 2)
    past, noisy, time = (each.to(DEVICE) for each in (past, noisy, torch.rand(scenes)))

    def step() -> None:
        optimizer.zero_grad()
        model(past, model.encode(past), noisy, time).future.square().mean().backward()
        optimizer.step()

    context = model.encode(past).detach()
    return step if training else partial(torch.inference_mode()(model), past, context, noisy, time)


if __name__ == "__main__":
    columns = ("Graph", "Scenes", "A step by hand", "Ours / by hand", "A sampling call by hand")
    heading("Edge fix and cap, beside the hand-edited host", *columns, "Ours / by hand")
    for name, graph in (
        {"The example's": EXAMPLE} | ({"PyG": PygGraph} if HAS_PYG else {})
    ).items():
        graphs = {"hand": hand_edited(graph), "ours": graph}
        for scenes in SCENES:
            cells = []
            for training in (True, False):
                runs = {arm: entrant(each, scenes, training) for arm, each in graphs.items()}
                times = race(runs, 8.0, least_rounds=4, warm_ups=3 if scenes < 1000 else 1)
                by_hand = median(times, "hand")
                cells += [duration(by_hand), f"{1 + added(times, 'ours', 'hand') / by_hand:.3f}"]
            row(name, f"{scenes:,}", *cells)
