"""Train a LeNet with tanh in PyTorch, compile it, and check the RTL on held-out digits."""

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import cnnc

torch.manual_seed(0)
torch.set_num_threads(1)
digits = load_digits()
x = nn.functional.interpolate(torch.tensor(digits.images[:, None] / 16).float(), size=16)
y, known = torch.tensor(digits.target), 1400

net = nn.Sequential(
    *(nn.Conv2d(1, 6, 5, padding=2), nn.Tanh(), nn.AvgPool2d(2)),
    *(nn.Conv2d(6, 16, 5), nn.Tanh(), nn.AvgPool2d(2)),
    *(nn.Flatten(), nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 10)),
)
optimiser = torch.optim.Adam(net.parameters(), 0.01)
for batch in torch.randint(known, (400, 32)):
    optimiser.zero_grad()
    nn.functional.cross_entropy(net(x[batch]), y[batch]).backward()
    optimiser.step()
torch.onnx.export(net, (x[:1],), "lenet.onnx", input_names=["digit"], dynamo=False)

model = cnnc.compile("lenet.onnx", calib=x[:known].numpy())
(scores,) = cnnc.Session(model).run(None, {"digit": x[known:].numpy()})
accuracy = np.mean(scores.argmax(axis=1) == digits.target[known:])
verdict = cnnc.testing.assert_bit_exact(model, x[known : known + 4].numpy())
print(f"{accuracy:.1%} right in fixed point; the RTL agrees, in {verdict.cycles[0]:,} cycles")
