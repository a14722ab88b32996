"""Rows that measure something other than speed against peers. Those of one name form a table."""

from samepix.bench.studies import avx2, command, growth, novelty, overhead, start, threads

STUDIES = tuple(
    workload
    for study in (threads, avx2, novelty, overhead, start, growth, command)
    for workload in study.STUDY
)
