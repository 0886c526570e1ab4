"""Gives ICQ an attention encoder with dropout, its own memory and its own mixer, in plain torch.

From this folder, with PYTHONPATH=. set, the same parts work on the command line and in sweeps:

    marl-offline train data=DATA backbone=own_network:Attentive mixer=own_network:Softmax out=RUN
    marl-offline export RUN modules=own_network out=policy.onnx
"""

import torch
from torch import nn

import marl_offline as mo


class Attentive(nn.Module):
    """Cuts the inputs into pairs, such as a place's x and y, attends over them and remembers."""

    def __init__(self, inputs, width=32, dropout=0.05):
        super().__init__()
        self.tokens = -(-inputs // 2)
        self.embed = nn.Linear(2, width)
        self.places = nn.Parameter(torch.randn(self.tokens, width))
        self.query = nn.Linear(inputs, width)
        self.attention = nn.MultiheadAttention(width, 4, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        self.cell = nn.GRUCell(width, width)

    def initial_memory(self, rows):
        return torch.zeros(rows, self.cell.hidden_size)

    def step(self, inputs, memory):
        """A row is one agent in one episode. Returns its features and its next memory."""
        pairs = nn.functional.pad(inputs, (0, inputs.shape[1] % 2)).unflatten(1, (self.tokens, 2))
        tokens = (self.embed(pairs) + self.places).relu()
        seen, _ = self.attention(self.query(inputs)[:, None], tokens, tokens)
        memory = self.cell(self.dropout(seen[:, 0]), memory)
        return torch.cat([inputs, memory], 1), memory


class Softmax(nn.Module):
    """The team's value is a weighted mean of its agents', with weights that follow the state."""

    def __init__(self, agents, state_width):
        super().__init__()
        self.weights = nn.Linear(state_width, agents)
        self.bias = nn.Sequential(nn.Linear(state_width, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, values, state):
        return (self.weights(state).softmax(1) * values).sum(1, keepdim=True) + self.bias(state)


if __name__ == "__main__":
    data = mo.collect("spread", "medium", episodes=2000)
    parts = {"backbone": Attentive, "mixer": Softmax}
    run = mo.train(algo="icq", data=data, env="spread", **parts, steps=1500)
    print(f"logs: {data.mean_return:.2f}, team: {run.result['evaluation']['mean_return']:.2f}")
    mo.export(run, "own_network.onnx")
