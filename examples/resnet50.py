"""How many dimensions do the layers of ResNet-50 share?

Captures the stem, the 16 residual blocks and the logits of microsoft/resnet-50, which is
downloaded from Hugging Face, and draws layer × layer ENSD and CKA after Fig. 3 of Giaffar et al.
(2024). The diagonal of the ENSD matrix is each layer's participation ratio.
"""

import argparse
from importlib.resources import files
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import ResNetForImageClassification

import labeledsim as ls

PHOTOGRAPHS = (
    *("astronaut.png", "brick.png", "camera.png", "chelsea.png", "coffee.png", "coins.png"),
    *("grass.png", "gravel.png", "hubble_deep_field.jpg", "motorcycle_left.png", "rocket.jpg"),
)
IMAGENET_MEAN, IMAGENET_SD = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
SIDE, BATCH = 224, 8


def sample_crops():
    """Endless random squares from the photographs that come with scikit-image."""
    rng = np.random.default_rng(0)
    for photograph in cycle(Image.open(files("skimage.data") / name) for name in PHOTOGRAPHS):
        side = rng.uniform(0.2, 0.7) * min(photograph.size)
        left, top = rng.uniform(0, np.subtract(photograph.size, side))
        yield photograph.crop((left, top, left + side, top + side))


def images_in(folder):
    for file in sorted(folder.rglob("*")):
        if file.suffix.lower() in (".jpeg", ".jpg", ".png"):
            yield ImageOps.exif_transpose(Image.open(file))


def batches_of(images):
    while group := list(islice(images, BATCH)):
        pixels = np.float32([ImageOps.fit(each.convert("RGB"), (SIDE, SIDE)) for each in group])
        yield torch.from_numpy((pixels / 255 - IMAGENET_MEAN) / IMAGENET_SD).movedim(-1, 1)


def layers_of(model):
    blocks = {
        f"{stage}.{number}": block
        for stage, each in enumerate(model.resnet.encoder.stages, 1)
        for number, block in enumerate(each.layers, 1)
    }
    return {"stem": model.resnet.embedder, **blocks, "logits": model.classifier}


def draw(result):
    figure, axes = plt.subplot_mosaic("ABC;ABD", figsize=(15, 4.8), layout="constrained")
    ls.plot.heatmap(result["ensd"], ax=axes["A"], annotate=False)
    ls.plot.heatmap(result["cka"], ax=axes["B"], annotate=False)
    axes["A"].set_title("Shared dimensions (ENSD)")
    axes["B"].set_title("CKA")

    following = result["layer"].values[1:]
    for panel, name, label, style in [
        ("C", "upper_bound", "upper bound", "--"),
        ("C", "ensd", "ENSD", "o-"),
        ("D", "cka", "CKA", "o-"),
    ]:
        axes[panel].plot(following, np.diagonal(result[name], 1), style, color="k", label=label)
    axes["C"].set(title="Each layer with the one before", ylabel="dimensions", ylim=0)
    axes["C"].tick_params(labelbottom=False)
    axes["C"].legend(frameon=False)
    axes["D"].set(xlabel="layer", ylabel="CKA", ylim=(0, 1.05))
    axes["D"].tick_params("x", rotation=90)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="?", type=Path, help="a folder; by default, sample crops")
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for the figure")
    parser.add_argument("--count", type=int, default=500, help="the most images to use")
    parser.add_argument("--quick", action="store_true", help="use 24 images")
    arguments = parser.parse_args()
    if arguments.images and next(images_in(arguments.images), None) is None:
        parser.error(f"{arguments.images} holds no JPEG or PNG images")
    images = images_in(arguments.images) if arguments.images else sample_crops()
    batches = batches_of(islice(images, 24 if arguments.quick else arguments.count))

    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    with TemporaryDirectory() as folder:
        x = ls.capture(model, batches, Path(folder, "resnet50.zarr"), layers_of(model), pool="mean")
        result = x.sim.compare(by="layer").compute()

    print(f"{x.sizes['stimulus']} images. Participation ratios:")
    for layer, ratio in zip(result["layer"].values, np.diagonal(result["ensd"]), strict=True):
        print(f"{layer:>8} {ratio:5.1f}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    draw(result).savefig(arguments.out / "resnet50.png", dpi=130)


if __name__ == "__main__":
    main()
