"""Rows that ask something other than who is fastest. Workloads of one name here make one table."""

from samepix.bench.studies import avx2, growth, novelty, overhead, start, threads

STUDIES = (
    *threads.STUDY,
    *avx2.STUDY,
    *novelty.STUDY,
    *overhead.STUDY,
    *start.STUDY,
    *growth.STUDY,
)
