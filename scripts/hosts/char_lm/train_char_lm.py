"""Train a character-level transformer whose qkv, out, fc1 and fc2 are graph layers.

This is a stand-in, written from a description, for GraphLM's training script. Each evaluation
prints one line on stdout, with the mean training loss since the line before and the loss on the
last tenth of the text, which is held out. Everything else goes to stderr.
"""

import argparse
import sys
from statistics import fmean

import torch
from char_checkpoint import load_checkpoint, save_checkpoint
from char_options import parse_options
from char_text import Corpus, generate_text, read_text
from graph_transformer import GraphTransformer
from torch.nn import functional


def next_character_loss(model: GraphTransformer, windows: torch.Tensor) -> torch.Tensor:
    windows = windows.to(model.head.weight.device)
    return functional.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


@torch.no_grad()
def validation_loss(model: GraphTransformer, batches: tuple[torch.Tensor, ...]) -> float:
    model.eval()
    total = sum(next_character_loss(model, batch).item() * len(batch) for batch in batches)
    model.train()
    return total / sum(len(batch) for batch in batches)


def train(model: GraphTransformer, corpus: Corpus, options: argparse.Namespace) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=options.lr)
    done = 0
    if options.resume:
        done = load_checkpoint(options.resume, model, optimizer, corpus.alphabet)
        optimizer.param_groups[0]["lr"] = options.lr
    if done >= options.steps:
        print(f"The run is already at step {done}. Raise --steps to train on.", file=sys.stderr)

    held_out = corpus.validation_batches(options.batch_size)
    losses = []
    for step in range(done + 1, options.steps + 1):
        loss = next_character_loss(model, corpus.training_batch(options.batch_size))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        if step % options.eval_every == 0 or step == options.steps:
            val_loss = validation_loss(model, held_out)
            print(f"step {step} train_loss {fmean(losses):.4f} val_loss {val_loss:.4f}", flush=True)
            losses.clear()
            if options.save:
                save_checkpoint(options.save, step, model, optimizer, corpus.alphabet)


def main() -> None:
    options = parse_options(__doc__)
    text = read_text(options.text) if options.text else generate_text()
    corpus = Corpus(text, options.context)
    source = options.text or "generated sentences, because no --text was given"
    print(f"Text: {source} ({len(text):,} characters)", file=sys.stderr)

    torch.manual_seed(options.seed)
    model = GraphTransformer(
        vocabulary=len(corpus.alphabet),
        context=options.context,
        width=options.width,
        heads=options.heads,
        ffn_width=options.ffn_width,
        layers=options.layers,
        group_size=options.group_size,
    ).to("cuda" if torch.cuda.is_available() else "cpu")
    print(f"Model: {sum(p.numel() for p in model.parameters()):,} parameters", file=sys.stderr)
    train(model, corpus, options)


if __name__ == "__main__":
    main()
