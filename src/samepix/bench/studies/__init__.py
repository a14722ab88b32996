"""Rows that measure something other than speed against peers. Those of one name form a table."""

from samepix.bench.studies import avx2, growth, novelty, overhead, start, threads

STUDIES = threads.STUDY + avx2.STUDY + novelty.STUDY + overhead.STUDY + start.STUDY + growth.STUDY
