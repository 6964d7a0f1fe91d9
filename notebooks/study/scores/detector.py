"""Detecting people with DETR. It runs in an environment of its own: see `make detection`.

Reads image paths from standard input, one JSON string per line. For each, writes one JSON line
with a list of [confidence, left, top, right, bottom], in pixels. It imports nothing of the study.

As in DETR's own post-processing, a box is a person only if that is its most probable class. Scoring
every box by its probability of being a person gives a higher AP50.
"""

import json
import sys

import torch
from PIL import Image
from transformers import AutoImageProcessor, DetrForObjectDetection

MODEL = "facebook/detr-resnet-50"
MIN_CONFIDENCE = 0.05


@torch.inference_mode()
def main() -> None:
    """Answer each line of standard input. Images are not resized."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    processor = AutoImageProcessor.from_pretrained(MODEL, do_resize=False)
    model = DetrForObjectDetection.from_pretrained(MODEL, use_safetensors=True).eval().to(device)
    model.model.backbone.to(memory_format=torch.channels_last)  # faster convolutions on a CPU
    for line in sys.stdin:
        with Image.open(json.loads(line)) as file:
            image = file.convert("RGB")
        outputs = model(**processor(images=image, return_tensors="pt").to(device))
        [objects] = processor.post_process_object_detection(
            outputs, threshold=MIN_CONFIDENCE, target_sizes=[(image.height, image.width)]
        )
        is_person = objects["labels"] == model.config.label2id["person"]
        detections = torch.column_stack([objects["scores"], objects["boxes"]])[is_person]
        print(json.dumps(detections.tolist()), flush=True)


if __name__ == "__main__":
    main()
