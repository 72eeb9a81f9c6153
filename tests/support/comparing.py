"""Runs one program on steppe and on PyTorch."""

import torch

import steppe


def like_pytorch(program):
    """Makes a test that `program(library)` gives the same on steppe and on PyTorch."""

    def test():
        assert program(steppe) == program(torch)

    return test


def raised(action, *args):
    try:
        action(*args)
    except Exception as error:
        return type(error)
    return None
