"""Batches of sequences that differ in length: padded to one length, or packed step by step."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import steppe
from steppe import Tensor


class PackedSequence_(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The permutation that undoes this one."""
    return None if permutation is None else permutation.argsort()


class PackedSequence(PackedSequence_):
    """The elements of all first steps, then of all second steps and so on, with longer sequences
    first. `batch_sizes` counts the elements of each step, and stays on the CPU."""

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor | None = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if batch_sizes is None:
            if not isinstance(data, tuple | list) or len(data) not in (2, 4):
                raise TypeError("PackedSequence: expected data and batch_sizes")
            return cls(*data)
        if isinstance(batch_sizes, Tensor) and batch_sizes.device.type != "cpu":
            raise ValueError(
                f"PackedSequence: expected batch_sizes on the CPU, but got {batch_sizes.device}"
            )
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def _with_data(self, data: Tensor) -> Self:
        if data is self.data:
            return self
        orders = (None if order is None else order.to(data.device) for order in self[2:])
        return type(self)(data, self.batch_sizes, *orders)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Converts the data as `Tensor.to` does. The indices follow it to its device."""
        return self._with_data(self.data.to(*args, **kwargs))

    def cuda(self, *args: Any, **kwargs: Any) -> Self:
        return self._with_data(self.data.cuda(*args, **kwargs))

    def cpu(self) -> Self:
        return self.to("cpu")

    def double(self) -> Self:
        return self.to(steppe.float64)

    def float(self) -> Self:
        return self.to(steppe.float32)

    def half(self) -> Self:
        return self.to(steppe.float16)

    def long(self) -> Self:
        return self.to(steppe.int64)

    def int(self) -> Self:
        return self.to(steppe.int32)

    def short(self) -> Self:
        return self.to(steppe.int16)

    def char(self) -> Self:
        return self.to(steppe.int8)

    def byte(self) -> Self:
        return self.to(steppe.uint8)

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda


def _padded_rows(
    present: Tensor, order: Tensor | None, steps: int, batch: int, batch_first: bool
) -> Tensor:
    """Where each packed element lies among the rows of the padded batch. `present` says which
    steps each of the sorted sequences has, and is of shape (steps, sequences)."""
    places: Tensor = present.nonzero()
    time, sequence = places.unbind(1)
    if order is not None:
        sequence = order.cpu()[sequence]
    return sequence * steps + time if batch_first else time * batch + sequence


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Leaves out the padding. With `enforce_sorted`, the lengths must never grow."""
    who = "pack_padded_sequence"
    lengths = steppe.as_tensor(lengths, dtype=steppe.int64, device="cpu")
    if input.dim() < 2 or input.numel() == 0:
        raise RuntimeError(
            f"{who}: expected a batch that has elements, but got shape {tuple(input.shape)}"
        )
    steps, batch = input.size(int(batch_first)), input.size(1 - batch_first)
    if lengths.shape != (batch,):
        raise RuntimeError(f"{who}: expected {batch} lengths, but got shape {tuple(lengths.shape)}")
    order = None
    if not enforce_sorted:
        lengths, order = lengths.sort(descending=True)
    elif (lengths[1:] > lengths[:-1]).any():
        raise RuntimeError(f"{who}: expected lengths that never grow, or enforce_sorted=False")
    longest, shortest = int(lengths[0]), int(lengths[-1])
    if shortest < 1 or longest > steps:
        raise RuntimeError(
            f"{who}: expected lengths from 1 to {steps}, but got {shortest} to {longest}"
        )
    present = steppe.arange(longest, device="cpu").unsqueeze(1) < lengths
    # Rows are taken in the order that they have in memory, so that flattening copies nothing.
    if input.stride(0) < input.stride(1):
        input, batch_first = input.transpose(0, 1), not batch_first
    rows = _padded_rows(present, order, steps, batch, batch_first)
    data = input.flatten(0, 1).index_select(0, rows)
    return PackedSequence(data, present.sum(1), None if order is None else order.to(data.device))


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Undoes `pack_padded_sequence`. Gives the padded batch, and the lengths."""
    data, batch_sizes, order, inverse = sequence
    steps, batch = len(batch_sizes), int(batch_sizes[0])
    if total_length is not None:
        if total_length < steps:
            raise ValueError(
                f"pad_packed_sequence: expected a total_length of at least {steps}, "
                f"but got {total_length}"
            )
        steps = total_length
    present = steppe.arange(batch, device="cpu") < batch_sizes.unsqueeze(1)
    padded = data.new_full((steps * batch, *data.shape[1:]), padding_value)
    padded.index_copy_(0, _padded_rows(present, order, steps, batch, batch_first), data)
    lengths = present.sum(0)
    return (
        padded.unflatten(0, (batch, steps) if batch_first else (steps, batch)),
        lengths if inverse is None else lengths[inverse.cpu()],
    )


def pad_sequence(
    sequences: Tensor | Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stacks sequences, each padded to the length of the longest. They take the first's dtype."""
    if padding_side not in ("left", "right"):
        raise RuntimeError(
            f"pad_sequence: expected a padding_side of 'left' or 'right', but got {padding_side!r}"
        )
    items = list(sequences)
    if not items:
        raise RuntimeError("pad_sequence: expected at least one sequence")
    first, longest = items[0], max(item.size(0) for item in items)
    padding = first.new_full((longest, *first.shape[1:]), padding_value)
    parts: list[Tensor] = []
    for item in items:
        pair = item.to(first.device, first.dtype), padding[item.size(0) :]
        parts += pair if padding_side == "right" else pair[::-1]
    padded = steppe.cat(parts).unflatten(0, (len(items), longest))
    return padded if batch_first else padded.transpose(0, 1).contiguous()


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    """Gives a copy of each sequence without its padding."""
    items = padded_sequences.unbind(0 if batch_first else 1)
    counts = steppe.as_tensor(lengths, dtype=steppe.int64, device="cpu").tolist()
    return [item[:count].clone() for item, count in zip(items, counts, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs a list of sequences."""
    lengths = [item.size(0) for item in sequences]
    return pack_padded_sequence(pad_sequence(sequences, True), lengths, True, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undoes `pack_sequence`."""
    padded, lengths = pad_packed_sequence(packed_sequences, batch_first=True)
    return unpad_sequence(padded, lengths, batch_first=True)
