"""Writes the files of TensorBoard's embedding projector."""

# mypy: disable-error-code="import-not-found, import-untyped"
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import quote

from tensorboard.compat import tf
from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig

from steppe.utils.tensorboard._arrays import as_array, as_images, encoded, tiled


def _table(rows: Iterable[Iterable[Any]]) -> bytes:
    return "".join("\t".join(map(str, row)) + "\n" for row in rows).encode()


class Projector:
    """The embeddings of one log folder."""

    def __init__(self, log_dir: str) -> None:
        self._log_dir, self._config = log_dir, ProjectorConfig()

    def add(
        self,
        points: Any,
        labels: Sequence[Any] | None,
        images: Any,
        step: int,
        tag: str,
        header: Sequence[str] | None,
    ) -> None:
        points = as_array(points)
        if points.ndim != 2:
            raise ValueError(f"add_embedding: expected a matrix, but got shape {points.shape}")
        for name, given in (("metadata", labels), ("label_img", images)):
            if given is not None and len(given) != len(points):
                raise ValueError(
                    f"add_embedding: got {len(points)} points, but {name} has {len(given)}"
                )
        folder = f"{step:05}/{quote(tag, safe='')}"
        tf.io.gfile.makedirs(os.path.join(self._log_dir, folder))
        entry = self._config.embeddings.add(tensor_name=f"{tag}:{step:05}")
        entry.tensor_path = self._write(f"{folder}/tensors.tsv", _table(points))
        if labels is not None:
            rows = [header, *labels] if header else [[label] for label in labels]
            entry.metadata_path = self._write(f"{folder}/metadata.tsv", _table(rows))
        if images is not None:
            from PIL import Image

            images, side = as_images(images, "NCHW"), math.ceil(math.sqrt(len(points)))
            sprite = encoded(Image.fromarray(tiled(images, side, side)))
            entry.sprite.image_path = self._write(f"{folder}/sprite.png", sprite)
            entry.sprite.single_image_dim.extend([images.shape[2], images.shape[1]])
        self._write("projector_config.pbtxt", str(self._config).encode())

    def _write(self, path: str, data: bytes) -> str:
        with tf.io.gfile.GFile(os.path.join(self._log_dir, path), "wb") as file:
            file.write(data)
        return path
