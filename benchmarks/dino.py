"""The peer: one DINOv2-small embedding for each slice."""

from functools import cache

import cv2
import numpy as np
import torch
from transformers import AutoModel

MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)[..., None, None]


@cache
def model():
    return AutoModel.from_pretrained("facebook/dinov2-small").eval()


def embed(pictures: list[np.ndarray]) -> np.ndarray:
    """Return a unit vector for each picture, cropped to a square around the head."""
    squares = []
    for picture in pictures:
        left, top, width, height = cv2.boundingRect((picture > 30).view(np.uint8))
        side = max(width, height, 16)
        square = cv2.getRectSubPix(picture, (side, side), (left + width / 2, top + height / 2))
        squares.append((cv2.resize(square, (224, 224)) / np.float32(255) - MEAN) / STD)
    with torch.inference_mode():
        vectors = torch.cat(
            [model()(batch).pooler_output for batch in torch.from_numpy(np.array(squares)).split(8)]
        )
    return torch.nn.functional.normalize(vectors).numpy()
