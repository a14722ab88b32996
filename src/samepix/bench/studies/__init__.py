"""Rows that measure something other than speed against peers. Those of one name form a table."""

from samepix.bench.studies import avx2, growth, novelty, overhead, processes, threads

STUDIES = tuple(
    workload
    for study in (threads, avx2, novelty, overhead, growth, processes)
    for workload in study.STUDY
)
