"""A report as one HTML page, which loads nothing and runs no script."""

from typing import TYPE_CHECKING

import jinja2

from samepix.parity.report.pictures import HEAT, pictures
from samepix.parity.report.stage import repeated_failures, worst_pair_of
from samepix.parity.solving.source_code import full_op_code
from samepix.pipeline import keyword_arguments

if TYPE_CHECKING:
    from samepix.parity.report import Report

_MAX_ILLUSTRATED = 8


def page(report: "Report") -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    repeated = repeated_failures(report.stages)
    failing = [at for at, stage in enumerate(report.stages) if not stage and at not in repeated]
    drawn = {
        at: pictures(pair)
        for at in (failing or [0])[:_MAX_ILLUSTRATED]
        if (pair := worst_pair_of(report.stages[at]))
    }
    return templates.get_template("page.html").render(
        report=report,
        repeated=repeated,
        drawn=drawn,
        heat=HEAT.tolist(),
        op_code=full_op_code,
        keyword_arguments=keyword_arguments,
    )
