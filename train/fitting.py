"""The training loop."""

import logging
import time
from collections.abc import Callable

import torch
from torch import Tensor

from .network import Network
from .optimiser import Optimiser

_REPORT_EVERY_S = 2

log = logging.getLogger(__name__)


def fit(
    net: Network,
    batch: Callable[[], tuple[Tensor, Tensor]],
    cost: Callable[[Tensor, Tensor], Tensor],
    *,
    steps: int,
    pace: float = 1,
) -> None:
    """Run the optimiser, warming up briefly to `pace` and then slowing linearly to a stop."""
    device = net.head.weight.device
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")
    net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = Optimiser(net)

    def step() -> Tensor:
        pixels, labels = batch()
        with torch.autocast("cuda", torch.bfloat16, enabled=on_gpu, cache_enabled=False):
            head = net(pixels)
        loss = cost(head, labels)
        net.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.detach()

    net.train()
    optimiser.pace.zero_()
    run = _record(step) if on_gpu else step
    start = reported = time.monotonic()
    total, count = torch.zeros((), device=device), 0
    for done in range(1, steps + 1):
        optimiser.pace.fill_(pace * min(done / (0.02 * steps), 1 - (done - 1) / steps))
        total += run()
        count += 1
        now = time.monotonic()
        if now - reported > _REPORT_EVERY_S or done == steps:
            left = (now - start) * (steps - done) / done
            log.info("step %d of %d, loss %.4f, %.0f s left", done, steps, total / count, left)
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
