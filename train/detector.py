"""Train the pedestrian detector on COCO-format folders and write it as ONNX."""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx
import torch
from torch import Tensor

from .augment import Scenes
from .data import read_folder
from .export import to_onnx
from .loss import detection_loss
from .network import Detector
from .optimiser import Optimiser

STEPS = 20_000
BATCH = 64
MAX_DRAWN = 16_000
REPORT_EVERY_S = 10


def train(
    folders: Sequence[Path],
    output: Path,
    *,
    steps: int = STEPS,
    batch: int = BATCH,
    seed: int = 0,
    device: str | None = None,
) -> Detector:
    """Train from scratch, with progress on stderr. Bad input raises ValueError."""
    if steps < 1 or batch < 1:
        raise ValueError(f"steps and batch must be at least 1, not {steps} and {batch}")
    if output.is_dir() or not output.parent.is_dir():
        raise ValueError(f"cannot write {output}; name a file in a folder that exists")
    if device == "cuda" and not torch.cuda.is_available():
        raise ValueError("PyTorch finds no GPU; pass --device cpu")
    where = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    torch.manual_seed(seed)
    photos = [photo for folder in folders for photo in read_folder(folder)]
    print(f"cutting people out of {len(photos)} images", file=sys.stderr)
    scenes = Scenes(photos, where, drawn=min(MAX_DRAWN, steps * batch))
    print(f"training on {where} with {scenes.counts[0]} cut-outs", file=sys.stderr)
    net = Detector().to(where)
    fit(net, scenes, steps=steps, batch=batch)
    onnx.save(to_onnx(net), output)
    return net


def fit(net: Detector, scenes: Scenes, *, steps: int, batch: int) -> None:
    """Run the optimiser, warming up briefly and then slowing linearly to a stop."""
    on_gpu = scenes.device.type == "cuda"
    if on_gpu:
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")
        net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = Optimiser(net)

    def step() -> Tensor:
        pixels, labels = scenes.batch(batch)
        with torch.autocast("cuda", torch.bfloat16, enabled=on_gpu, cache_enabled=False):
            head = net(pixels)
        loss = detection_loss(head, labels)
        net.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.detach()

    net.train()
    optimiser.pace.zero_()
    run = _record(step) if on_gpu else step
    start = reported = time.monotonic()
    total, count = torch.zeros((), device=scenes.device), 0
    for done in range(1, steps + 1):
        optimiser.pace.fill_(min(done / (0.02 * steps), 1 - (done - 1) / steps))
        total += run()
        count += 1
        now = time.monotonic()
        if now - reported > REPORT_EVERY_S or done == steps:
            left = (now - start) * (steps - done) / done
            loss = total.item() / count
            print(f"step {done}/{steps}  loss {loss:.4f}  {left:.0f} s left", file=sys.stderr)
            total, count, reported = total.zero_(), 0, now
    net.eval()


def _record(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Capture a step as a CUDA graph: its small kernels take longer to launch than to run."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()

    def replay() -> Tensor:
        graph.replay()
        return loss

    return replay


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="each holds an annotations.json")
    parser.add_argument("-o", "--output", type=Path, default=Path("pedestrian.onnx"))
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--batch", type=int, default=BATCH, help="scenes a step")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: a GPU if there is one")
    try:
        train(**vars(parser.parse_args(argv)))
    except ValueError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
