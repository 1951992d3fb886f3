"""Draw the figures of docs/graphs.md."""

from pathlib import Path

import torch
from PIL import Image
from torch import nn

from hcore_init import network_graph, neural_graph
from hcore_init.analysis import diagrams
from hcore_init.models.networks import cnn

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs" / "figures"
INCIDENCE = [  # [vertices, hyperedges]
    [1, 1, 1, 0, 0],
    [1, 1, 1, 0, 0],
    [1, 0, 0, 1, 0],
    [0, 1, 0, 1, 0],
    [0, 0, 0, 1, 1],
    [0, 0, 0, 0, 1],
    [0, 0, 1, 0, 0],
]
VERTEX_POSITIONS = [(0, 0.45), (0, -0.45), (1.3, 0.9), (1.3, -0.9), (2.2, 0), (3.3, 0), (-1.1, 0)]


class ResidualNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.pool = nn.Conv1d(1, 4, 3), nn.MaxPool1d(2)
        self.conv1, self.conv2 = nn.Conv1d(4, 4, 1), nn.Conv1d(4, 4, 1)
        self.head = nn.Linear(12, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.pool(self.stem(x))
        x = x + self.conv2(torch.tanh(self.conv1(x)))
        return self.head(x.relu().flatten(1))


def main() -> None:
    torch.manual_seed(0)
    small_cnn = cnn((1, 6, 6), 3, channels=[2], hidden=[6], kernel_size=3)
    cifar_cnn = cnn((3, 32, 32), 10)
    for layer in cifar_cnn:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    figures = {
        "hypergraph": diagrams.draw_hypergraph(INCIDENCE, VERTEX_POSITIONS),
        "cnn_graph": diagrams.draw_network(network_graph(small_cnn, torch.zeros(1, 1, 6, 6))),
        "core_decomposition": diagrams.draw_cores(INCIDENCE),
        "cores_against_degree": diagrams.plot_cores_against_degree(network_graph(cifar_cnn, torch.zeros(1, 3, 32, 32))),
        "neural_graph": diagrams.draw_neural_graph(neural_graph(ResidualNetwork(), torch.zeros(1, 1, 8))),
    }
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for name, figure in figures.items():
        path = OUTPUT_DIRECTORY / f"{name}.png"
        figure.savefig(path, dpi=100)
        Image.open(path).quantize().save(path, optimize=True)  # a palette makes the file far smaller


if __name__ == "__main__":
    main()
