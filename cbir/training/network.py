"""The descriptor network, and its ONNX form, which is all that a query needs."""

import io
import warnings
from itertools import pairwise
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, interpolate, pixel_shuffle, relu

from cbir.core.errors import reading
from cbir.model.cells import ANATOMY, CANVAS_PIXELS, CELL_PIXELS, CHANNELS, COORDINATES, PATCHES

WIDTHS = (16, 32, 64, 112, 128)  # channels at 4, 8, 16, 32 and 64 mm
SYNTHESIS_WIDTHS = (16, 32)  # at 4 and 8 mm
COORDINATE_UNIT_MM = 40.0


def _layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class _Residual(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        layers = [part for _ in range(depth) for part in (_layer(width, width), nn.ReLU(True))]
        self.body = nn.Sequential(*layers[:-1])

    def forward(self, x: Tensor) -> Tensor:
        return relu(x + self.body(x), inplace=True)


class CoordinateNetwork(nn.Module):
    """A small U-Net from (n, 1, 112, 112) canvases to (n, CHANNELS, 28, 28) cells.

    Most of its weights lie at the coarse scales, where they are cheap to run and see the whole
    head: a patch of cortex alone does not tell its level.
    """

    units: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.stem = _layer(1, WIDTHS[0], size=4, stride=2)
        self.down = nn.ModuleList(
            nn.Sequential(_layer(fine, coarse, stride=2), nn.ReLU(True), _Residual(coarse, depth))
            for (fine, coarse), depth in zip(pairwise(WIDTHS), (2, 2, 2, 2), strict=True)
        )
        rising = list(pairwise(WIDTHS[:0:-1]))
        self.narrow = nn.ModuleList(_layer(coarse, fine, size=1) for coarse, fine in rising)
        self.up = nn.ModuleList(_Residual(fine, 1) for _, fine in rising)
        # Place is smooth, so the coarse scales may state it directly, and the finest refines it.
        self.coarse_head = nn.Conv2d(WIDTHS[2], CHANNELS, 1)
        self.fine_head = nn.Conv2d(WIDTHS[1], CHANNELS, 1)
        units = torch.ones(CHANNELS, 1, 1)
        units[COORDINATES] = COORDINATE_UNIT_MM
        self.register_buffer("units", units)

    def forward(self, canvas: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cells, and the features at 16 mm from which they were made."""
        x = relu(self.stem(_levelled(canvas)), inplace=True)
        scales = []
        for stage in self.down:
            x = stage(x)
            scales.append(x)
        risen = []
        for narrow, up, skip in zip(self.narrow, self.up, scales[-2::-1], strict=True):
            x = up(skip + _enlarge(narrow(x), skip))
            risen.append(x)
        cells: Tensor = self.fine_head(x) + _enlarge(self.coarse_head(risen[-2]), x)
        return cells * self.units, risen[-2]


class T1Synthesis(nn.Module):
    """Repaints a canvas, pixel for pixel, as a clean T1 scan of the brain alone.

    The placer's own look is a blur, which it learns only to shape its features. Telling people
    apart takes their folds. The placer's features say what contrast this is, and where brain ends.
    """

    def __init__(self) -> None:
        super().__init__()
        fine, coarse = SYNTHESIS_WIDTHS
        self.stem = _layer(1, fine, size=4, stride=2)
        self.down = _layer(fine, coarse, size=2, stride=2)
        self.context = _layer(WIDTHS[2] + CHANNELS, coarse, size=1)
        self.middle = _Residual(coarse, 1)
        self.gates = nn.Conv2d(coarse, 2 * fine, 1)
        self.mix = _layer(fine, fine)
        self.pixel_head = nn.Conv2d(fine, 4, 1)

    def forward(self, canvas: Tensor, cells: Tensor, features: Tensor) -> Tensor:
        """Return the (n, 1, 112, 112) painting."""
        x = relu(self.stem(_levelled(canvas)), inplace=True)
        context = torch.cat([_enlarge(features, cells), torch.tanh(cells / 4)], 1)
        coarse = self.middle(relu(self.down(x) + self.context(context), inplace=True))
        gain, offset = _enlarge(self.gates(coarse), x).chunk(2, 1)
        return pixel_shuffle(self.pixel_head(relu(self.mix(x * gain + offset), inplace=True)), 2)


class Network(nn.Module):
    """From (n, 1, 112, 112) canvases to (n, CHANNELS, 28, 28) cells."""

    def __init__(self) -> None:
        super().__init__()
        self.placer, self.painter = CoordinateNetwork(), T1Synthesis()

    def forward(self, canvas: Tensor) -> Tensor:
        """Return the placer's cells, with the look of the painting."""
        cells, features = self.placer(canvas)
        look = anatomy_of(self.painter(canvas, cells, features))
        return torch.cat([cells[:, COORDINATES], look, cells[:, ANATOMY.stop :]], 1)


def anatomy_of(tissue: Tensor) -> Tensor:
    """Return the look of each cell of (n, 1, 112, 112) pictures."""
    patches = torch.from_numpy(PATCHES[:, None]).to(tissue.device)
    return conv2d(tissue, patches, stride=CELL_PIXELS, padding=CELL_PIXELS // 2)


def _levelled(canvas: Tensor) -> Tensor:
    """Divide by the intensity-weighted mean: the tissue's, however much background there is."""
    mean, mean_square = (part.mean((2, 3), keepdim=True) for part in (canvas, canvas * canvas))
    return canvas * (mean / (mean_square + 1e-6))


def _enlarge(x: Tensor, like: Tensor) -> Tensor:
    side = int(like.shape[-1])
    enlarged: Tensor = interpolate(x, (side, side), mode="bilinear")
    return enlarged


def export(network: Network, path: Path) -> None:
    """Write the network as ONNX, with its weights under their own names for `load`."""
    canvas = torch.zeros(1, 1, CANVAS_PIXELS, CANVAS_PIXELS)
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (canvas,),
            file,  # type: ignore[arg-type]
            input_names=["canvas"],
            output_names=["cells"],
            do_constant_folding=False,
            dynamo=False,  # the other exporter renames weights and records source paths
        )
    path.write_bytes(file.getvalue())


def load(path: Path) -> Network:
    """Read back what `export` wrote."""
    network = Network()
    with reading(path):
        graph = onnx.load(path).graph
        state = {a.name: torch.tensor(onnx.numpy_helper.to_array(a)) for a in graph.initializer}
        copies = (node for node in graph.node if node.op_type == "Identity")  # of equal weights
        state |= {node.output[0]: state[node.input[0]] for node in copies if node.input[0] in state}
        network.load_state_dict(state)
    return network
