"""Compares `convoy predict` with PyTorch on published weights and a folder of photos.

    curl -LO https://huggingface.co/timm/resnet50.a1_in1k/resolve/main/model.safetensors
    $CONVOY_TORCH_ENV/bin/python bench/pretrained.py model.safetensors PHOTOS [CONVOY FLAGS]

Fails unless the top class is the same on 99 photos in 100.
"""

import argparse
import json
import subprocess
import sys

import torch
import torch_models
from peer import PROGRAM
from PIL import Image
from safetensors.torch import load_file
from torchvision.models import ResNet50_Weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("weights")
    parser.add_argument("photos")
    parser.add_argument("--model", default="resnet50")
    options, flags = parser.parse_known_args()
    command = [str(PROGRAM), "predict", "--json", "--weights", options.weights, options.photos, *flags]
    predictions = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)[
        "predictions"
    ]

    model = torch_models.build(options.model).eval()
    model.load_state_dict(load_file(options.weights), strict=True)
    prepare = ResNet50_Weights.IMAGENET1K_V1.transforms()  # resize to 256, crop 224, normalize
    same, largest_gap = 0, 0.0
    for prediction in predictions:
        with torch.inference_mode():
            probabilities = model(prepare(Image.open(prediction["file"]).convert("RGB"))[None])[0].softmax(0)
        best = prediction["top"][0]
        same += best["index"] == int(probabilities.argmax())
        largest_gap = max(largest_gap, abs(best["probability"] - float(probabilities[best["index"]])))
    print(f"same top class on {same} of {len(predictions)}; probabilities within {largest_gap:.2g}")
    sys.exit(same < 0.99 * len(predictions))


if __name__ == "__main__":
    main()
