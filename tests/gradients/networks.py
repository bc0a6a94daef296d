"""Small networks that between them use every kind of operation. Import only where torch is."""

import copy

import torch
from torch import nn
from torch.nn import functional as F


class Net(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def mlp(activation, outputs=2):
    return nn.Sequential(
        nn.Linear(6, 8), activation, nn.Linear(8, 8), activation, nn.Linear(8, outputs)
    )


def between(function, width=8):
    return Net(lambda x, a, b: b(function(a(x))), nn.Linear(6, 8), nn.Linear(width, 2))


def through_views(h):
    left = h[:, :5]
    h[:, 2:].relu_()
    left.mul_(h[:, 3:].clone())
    h[:, 0] = 1.0
    out = torch.zeros(len(h), 8, device=h.device, dtype=h.dtype)
    out[:, :5] = left
    out[:, 4:7] += h[:, 5:].tanh()
    return out


def reused_constant(h):
    factor = torch.ones(8, device=h.device, dtype=h.dtype)
    h = (h * factor).tanh()
    factor += 2
    return h * factor


def residual(x, first, norm, second, head):
    h = F.relu(norm(first(x)), inplace=True)
    out = second(h)
    out += h
    return head(F.adaptive_avg_pool2d(F.max_pool2d(out.relu_(), 3, 2, 1), 1).squeeze()).softmax(1)


def causal(x, layer):
    mask = nn.Transformer.generate_square_subsequent_mask(4, device=x.device, dtype=x.dtype)
    return layer(x, mask)[:, -1, :2]


def encoder():
    return nn.TransformerEncoderLayer(6, 2, 8, activation="gelu", batch_first=True)


def flat(*layers, width):
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(width, 2))


ROW, SEQUENCE, IMAGE = (6,), (4, 6), (2, 6, 6)
ZOO = {
    "batch norm": (ROW, lambda: mlp(nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(), nn.SiLU()))),
    "layer norm": (ROW, lambda: mlp(nn.Sequential(nn.LayerNorm(8), nn.GELU()))),
    "rms norm": (ROW, lambda: mlp(nn.RMSNorm(8))),
    "softmax": (ROW, lambda: nn.Sequential(mlp(nn.ReLU(), 3), nn.Softmax(1))),
    "log softmax": (ROW, lambda: nn.Sequential(mlp(nn.ReLU(), 3), nn.LogSoftmax(1))),
    "glu": (ROW, lambda: between(F.glu, 4)),
    "gate": (ROW, lambda: between(lambda h: h[:, :4] * F.silu(h.chunk(2, 1)[1]), 4)),
    "quotient": (ROW, lambda: between(lambda h: h / (1 + h.flip(1).exp()))),
    "normalize": (ROW, lambda: between(lambda h: F.normalize(h) + h.std(1, keepdim=True))),
    "extremes": (ROW, lambda: between(lambda h: torch.max(h, h.flip(1)) - h.min(1, True).values)),
    "masks": (ROW, lambda: between(lambda h: torch.where((h > 0) & (h < h.flip(1)), h, h * h))),
    "broadcast": (ROW, lambda: between(lambda h: h[:, :1].clamp(min=torch.arange(8).to(h) / 9))),
    "indexing": (ROW, lambda: between(lambda h: torch.einsum("bi,bj->bij", h, h)[:, [0, 2], 1], 2)),
    "views": (ROW, lambda: between(through_views)),
    "constant": (ROW, lambda: between(reused_constant)),
    "conv1d": (SEQUENCE, lambda: flat(nn.Conv1d(4, 3, 3), nn.ELU(), nn.MaxPool1d(2), width=6)),
    "instance norm": (IMAGE, lambda: flat(nn.InstanceNorm2d(2, affine=True), width=72)),
    "group norm": (
        IMAGE,
        lambda: flat(
            nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect", groups=2),
            nn.GroupNorm(2, 4),
            nn.AvgPool2d(2),
            nn.ConvTranspose2d(4, 2, 2),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.AdaptiveMaxPool2d(3),
            nn.Upsample(scale_factor=2),
            width=72,
        ),
    ),
    "conv3d": ((1, 4, 4, 4), lambda: flat(nn.Conv3d(1, 2, 2), nn.MaxPool3d(2, 1), width=16)),
    "resnet": (
        IMAGE,
        lambda: Net(
            residual,
            nn.Conv2d(2, 4, 3),
            nn.BatchNorm2d(4),
            nn.Conv2d(4, 4, 3, padding=1),
            nn.Linear(4, 3),
        ),
    ),
    "transformer": (SEQUENCE, lambda: flat(encoder(), width=24)),
    "causal transformer": (SEQUENCE, lambda: Net(causal, encoder())),
    "lstm": (SEQUENCE, lambda: Net(lambda x, f: f(x)[0][:, -1], nn.LSTM(6, 2, batch_first=True))),
    "gru": (SEQUENCE, lambda: Net(lambda x, f: f(x)[1][0], nn.GRU(6, 2, batch_first=True))),
}


def build(name, place="cpu", dtype=torch.float64):
    """A network in training mode, three rows and four background rows."""
    torch.manual_seed(0)
    shape, make = ZOO[name]
    module = make()
    for part in module.modules():
        if getattr(part, "running_mean", None) is not None:
            part.running_mean.normal_()
            part.running_var.uniform_(0.5, 2)
    rows = torch.randn(7, *shape, dtype=torch.float64).numpy()
    return module.to(place, dtype), rows[:3], rows[3:]


def predict(module, rows):
    """Outputs in float64 on the CPU, from a copy."""
    with torch.no_grad():
        return copy.deepcopy(module).to("cpu", torch.float64).eval()(torch.tensor(rows)).numpy()
