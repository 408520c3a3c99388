"""The stand-in's command line and YAML config."""

import argparse
import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import yaml


class InputError(Exception):
    """A mistake in what the user gave us, shown without a traceback."""


@dataclass(frozen=True)
class ModelConfig:
    width: int
    heads: int
    ffn_width: int
    samples: int
    encoder_layers: int
    decoder: list[str]
    message_width: int
    top_n_neighbors: int

    def __post_init__(self) -> None:
        if self.heads < 1 or self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        if not set(self.decoder) <= {"agents", "samples"}:
            raise ValueError("each decoder layer must be 'agents' or 'samples'")


@dataclass(frozen=True)
class FlowConfig:
    sampling_steps: int
    uncertainty_weight: float


@dataclass(frozen=True)
class TrainConfig:
    batch_size: int
    test_batch_size: int
    epochs: int
    eval_every: int
    lr: float
    weight_decay: float
    warmup_steps: int
    ema_decay: float


@dataclass(frozen=True)
class Options:
    model: ModelConfig
    flow: FlowConfig
    train: TrainConfig
    exp: str
    out_dir: Path
    data_dir: Path | None
    n_train: int | None
    n_test: int | None
    seed: int
    max_steps: int | None
    fm_in_scaling: bool
    tied_noise: bool
    no_graph: bool
    graph_input: str
    resume: bool
    eval: bool
    overwrite: bool
    ckpt: Path | None


SECTIONS = {"model": ModelConfig, "flow": FlowConfig, "train": TrainConfig}


def positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def natural_int(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError(f"must be 0 or more, not {text}")
    return int(text)


def weight(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be finite and 0 or more, not {text}")
    return float(text)


def build_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    add = parser.add_argument
    add("--cfg", type=Path, default="cfg/nba/cor_fm.yml", help="default: %(default)s")
    add("--exp", default="default", help="the run's name; its files go in OUT_DIR/EXP")
    add("--out_dir", type=Path, default="results", help="default: ./results")
    add("--data_dir", type=Path, help="the folder that holds original/; default: simulated players")
    add("--n_train", type=positive_int, help="use at most this many training scenes")
    add("--n_test", type=positive_int, help="use at most this many test scenes")
    add("--seed", type=natural_int, default=0)
    add("--max_steps", type=positive_int, help="the length of the run, in place of --epochs")
    add("--fm_in_scaling", action="store_true", help="give the noisy input unit variance")
    add("--tied_noise", action="store_true", help="share one noise draw among the K samples")
    add("--no_graph", action="store_true", help="build the model without its future graph")
    add(
        "--graph_input",
        choices=["draft", "truth"],
        default="draft",
        help="the future that the graph is fed: the model's own draft, or the truth in training "
        "and the previous step's prediction in sampling (a mismatch, built in on purpose)",
    )
    add("--overwrite", action="store_true", help="replace an earlier run of the same name")
    add("--ckpt", type=Path, help="what --resume or --eval loads; default: the run's last")

    add = parser.add_mutually_exclusive_group().add_argument
    add("--resume", action="store_true", help="train on; repeat the run's other flags")
    add("--eval", action="store_true", help="only evaluate; repeat the run's other flags")

    add = parser.add_argument_group("overrides of the config").add_argument
    add("--batch_size", type=positive_int, help="scenes per step, over all processes")
    add("--epochs", type=positive_int)
    add("--eval_every", type=natural_int, help="steps between evaluations; 0 is once an epoch")
    add("--lr", type=weight, help="peak learning rate")
    add("--top_n_neighbors", type=positive_int, help="edges into each agent")
    add("--uncertainty_weight", type=weight, help="weight of the uncertainty's loss")
    return parser


def find_config(path: Path) -> Path:
    script_folder = Path(__file__).resolve().parent
    for candidate in (path, script_folder / path):
        if candidate.is_file():
            return candidate
    raise InputError(f"--cfg {path} is in neither the working directory nor {script_folder}")


def read_config(path: Path, flags: dict[str, Any]) -> dict[str, Any]:
    """Build each section of the config; a flag that was given wins over the file."""
    try:
        document = yaml.safe_load(path.read_text(encoding="utf-8"))
        sections = {}
        for name, section in SECTIONS.items():
            given = {
                f.name: flags[f.name] for f in fields(section) if flags.get(f.name) is not None
            }
            sections[name] = section(**{**document[name], **given})
    except KeyError as error:
        raise InputError(f"--cfg {path} has no section {error}") from error
    except (OSError, TypeError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"--cfg {path} is not a valid config: {error}") from error
    return sections


def parse_options(description: str | None) -> Options:
    parser = build_parser(description)
    flags = vars(parser.parse_args())
    if flags["ckpt"] and not (flags["resume"] or flags["eval"]):
        parser.error("--ckpt needs --resume or --eval")
    values = flags | read_config(find_config(flags["cfg"]), flags)
    return Options(**{field.name: values[field.name] for field in fields(Options)})
