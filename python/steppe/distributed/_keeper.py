"""Stands between mpiexec and one rank, and reports how the rank ended. It is run by its path.

Left to itself, mpiexec.gforker exits with 0 when a rank is killed, and makes the others dump core.
"""

import os
import signal
import sys


def main() -> None:
    """The arguments are the descriptors for the report and the three streams, and the command."""
    report, *streams = map(int, sys.argv[1:5])
    rank = os.environ["PMI_RANK"]
    if rank != "0":
        streams[0] = os.open(os.devnull, os.O_RDONLY)
    for target, source in enumerate(streams):
        os.dup2(source, target)
        os.close(source)
    os.set_inheritable(report, False)
    child = os.posix_spawn(sys.argv[5], sys.argv[5:], os.environ, setsigmask=())
    # mpiexec sends this after MPI_Abort, and when a rank has gone without MPI_Finalize.
    signal.signal(signal.SIGQUIT, lambda number, frame: os.write(report, b"aborted\n"))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.write(report, f"{rank} {status}\n".encode())
    while status:  # The launcher ends the job.
        signal.pause()


if __name__ == "__main__":
    main()
