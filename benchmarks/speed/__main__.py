"""python -m benchmarks.speed: each kernel beside its peer. See docs/speed.md."""

from itertools import chain

from threadpoolctl import threadpool_limits

from benchmarks.speed import kernels
from benchmarks.tables import print_table

with threadpool_limits(1):
    header = ["Work", "Ours", "Peer", "Theirs", "Times faster", "Aim"]
    print_table("One thread, unless stated", header, chain(kernels.forests(), kernels.cleaning()))
