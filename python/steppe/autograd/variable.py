"""The older home of `Variable`."""

from steppe.autograd import Variable as Variable
