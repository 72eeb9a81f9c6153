"""The paths under which programs import the loader's parts from PyTorch."""

from steppe.utils.data._utils import collate as collate
from steppe.utils.data._utils import worker as worker
